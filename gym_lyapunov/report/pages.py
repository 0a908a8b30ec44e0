"""Self-contained HTML pages. Users' text is escaped, and pictures are embedded."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gym_lyapunov.files import MARK, PathLike, write_text
from gym_lyapunov.report import wording


def write_page(path: PathLike, template: str, **values: object) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(path, environment.get_template(f"{template}.html").render(wording=wording, mark=MARK, **values))

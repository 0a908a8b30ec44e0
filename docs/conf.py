"""The manual as a site. Build it with `sphinx-build docs docs/_build`, which needs no network.

The pages are plain Markdown that GitHub shows too, so their links are relative paths in the repository. The hooks
below bring in the files from outside docs/, and point such links at the right place in the site.
"""

import os
import re
from importlib.metadata import version as installed_version
from pathlib import Path

from sphinx.application import Sphinx

project = "gym-lyapunov"
release = installed_version(project)

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx.ext.mathjax",
    "sphinx-mathjax-offline",  # copies MathJax and its fonts into the site, so equations need no CDN
]
exclude_patterns = ["_build"]
default_role = "code"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

autodoc_default_options = {"exclude-members": "model_config, model_post_init"}  # pydantic adds these
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False  # they would be pydantic's, Gymnasium's and SB3's
autodoc_typehints = "none"  # the docstrings give shapes and units, which say more than an expanded ArrayLike
napoleon_numpy_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # a list, and not an entry for each field
napoleon_use_rtype = False
add_module_names = True
toc_object_entries_show_parents = "hide"
viewcode_follow_imported_members = True

html_theme = "furo"
html_title = project
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
EXAMPLES = ROOT / "examples"
INCLUDED = {
    "changelog": ROOT / "CHANGELOG.md",
    "contributing": ROOT / "CONTRIBUTING.md",
    "examples": EXAMPLES / "README.md",
}
"""The pages that only link to a file outside docs/ on GitHub, and show that file in the site."""

_RELATIVE_LINK = re.compile(r"(?<!!)\[([^\[\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)\s]*)?\)")


def _example_files() -> list[Path]:
    return sorted(EXAMPLES.glob("*.py"))


def _listing(path: Path) -> str:
    """A section of the examples' page."""
    return f"\n## `{path.stem}`\n\n````python\n{path.read_text(encoding='utf-8')}````\n"


def _place_in_the_site(target: Path, anchor: str) -> tuple[Path, str]:
    """The page and the anchor that stand for a path in the repository. Any other file is offered as a download."""
    for page, original in INCLUDED.items():
        if target == original:
            return DOCS / f"{page}.md", anchor
    if target in (ROOT / "README.md", DOCS):
        return DOCS / "index.md", ""
    if target in _example_files():
        return DOCS / "examples.md", f"#{target.stem}"
    if target == EXAMPLES:
        return DOCS / "examples.md", ""
    return target, anchor


def _with_site_links(text: str, written_in: Path, shown_in: Path) -> str:
    """Markdown from the folder `written_in`, for a page in the folder `shown_in`."""

    def moved(link: re.Match[str]) -> str:
        label, path, anchor = link.groups(default="")
        target = (written_in / path).resolve()
        if not target.exists():  # MyST warns of it
            return link[0]
        target, anchor = _place_in_the_site(target, anchor)
        if target.is_dir():  # the site has no view of a folder
            return label
        return f"[{label}]({Path(os.path.relpath(target, shown_in)).as_posix()}{anchor})"

    return _RELATIVE_LINK.sub(moved, text)


def _read_page(app: Sphinx, name: str, source: list[str]) -> None:
    page = DOCS / f"{name}.md"
    original = INCLUDED.get(name, page)
    source[0] = _with_site_links(original.read_text(encoding="utf-8"), original.parent, page.parent)
    app.env.note_dependency(original)
    if name == "examples":
        for path in _example_files():
            source[0] += _listing(path)
            app.env.note_dependency(path)


def _tidy_signature(
    app: Sphinx, what: str, name: str, member: object, options: object, signature: str | None, returns: str | None
) -> tuple[str | None, str | None]:
    """Show an ellipsis for a default whose repr is not Python: a function, or a field's factory."""
    if signature is not None:
        signature = re.sub(r"<factory>|<function (?:<lambda>|\w+)[^>]*>", "...", signature)
    return signature, returns


def setup(app: Sphinx) -> None:
    app.connect("source-read", _read_page)
    app.connect("autodoc-process-signature", _tidy_signature)

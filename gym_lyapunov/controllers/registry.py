"""Which class a stored controller opens as. Every subclass of `Controller` that declares a `kind` takes part."""

from collections.abc import Collection
from typing import TypeVar

from pydantic import BaseModel

Stored = TypeVar("Stored", bound=BaseModel)


def is_built_in(cls: type[BaseModel]) -> bool:
    """Tell this package's controller classes from a user's.

    Args:
        cls: The class.

    Returns:
        Whether it is defined in `gym_lyapunov.controllers`.
    """
    return cls.__module__.startswith(f"{__package__}.")


def classes_by_kind(base: type[Stored], keys: Collection[str]) -> dict[str, type[Stored]]:
    """The class that each kind of file opens as.

    A built-in class comes before a user's, and of those the latest that declares the kind. `LQR` and `LQG` share
    their kind, so a file opens as the one with the most required fields that are all there.

    Args:
        base: The class from which all derive.
        keys: The keys that the file has.

    Returns:
        The class for each kind.
    """
    classes: dict[str, type[Stored]] = {}
    found = base.__subclasses__()
    for each in found:  # the list grows as it is read, and so reaches the subclasses of subclasses
        found += each.__subclasses__()
        kind = each.model_fields["kind"].default
        if isinstance(kind, str) and (kind not in classes or _replaces(each, classes[kind], keys)):
            classes[kind] = each
    return classes


def _replaces(later: type[BaseModel], known: type[BaseModel], keys: Collection[str]) -> bool:
    if is_built_in(known):
        return is_built_in(later) and _fit(later, keys) > _fit(known, keys)
    return not issubclass(later, known)


def _fit(cls: type[BaseModel], keys: Collection[str]) -> int:
    """The number of its required fields, or minus the number of those that are missing."""
    required = [name for name, field in cls.model_fields.items() if field.is_required()]
    n_missing = sum(name not in keys for name in required)
    return -n_missing if n_missing else len(required)

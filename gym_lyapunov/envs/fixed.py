"""What the single and the vector env share: settings that cannot change once they are traced, and pickling."""

import inspect
from collections.abc import Callable, Collection

import cloudpickle

from gym_lyapunov.errors import InputError


def keywords_of(*functions: Callable[..., object] | None) -> frozenset[str]:
    """Collect the keyword-only arguments of some functions.

    Args:
        *functions: The functions. Any None among them is skipped.

    Returns:
        The names of those arguments.
    """
    arguments = [
        each for function in filter(None, functions) for each in inspect.signature(function).parameters.values()
    ]
    return frozenset(each.name for each in arguments if each.kind is each.KEYWORD_ONLY)


class FixedSettings:
    """A mixin that refuses to set an env's keywords, parameters or state as attributes.

    Classic envs allow that. Here the physics is traced when the env is built, so the attribute would have no effect.
    """

    _keywords: Collection[str] = ()
    _parameters: Collection[str] = ()

    def _fix(self, keywords: Collection[str], parameters: Collection[str]) -> None:
        """Refuse these names from now on, except those that the env already has as attributes."""
        self._parameters = {*parameters, "state"} - vars(self).keys()
        self._keywords = {*keywords} - vars(self).keys()

    def _require_free(self, name: str) -> None:
        if name in self._keywords:
            raise InputError(f"{name} is fixed once the env is built. Give it as a keyword: gym.make(ID, {name}=...).")
        if name == "state" and self._parameters:
            raise InputError('the state cannot be set as an attribute. Call reset(options={"state": x}).')
        if name in self._parameters:
            raise InputError(
                f"{name} is fixed once the env is built. Set it under the spec's params, or give its range under "
                "uncertain, and pass that spec as the keyword task."
            )

    def __setattr__(self, name: str, value: object) -> None:
        is_fixed = name in self._keywords or name in self._parameters
        if is_fixed and type(self).__module__.startswith(f"{__package__}."):  # a user's subclass may keep what it likes
            self._require_free(name)
        super().__setattr__(name, value)

    def __getstate__(self) -> bytes:
        """Rewards are closures and plants may come from a script, which plain pickle refuses."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

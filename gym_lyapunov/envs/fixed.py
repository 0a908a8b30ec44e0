"""What the single and the vector env share: settings that cannot change once they are traced, and pickling."""

import inspect
from collections.abc import Callable, Collection

import cloudpickle

from gym_lyapunov.errors import InputError


def keywords_of(*functions: Callable[..., object] | None) -> frozenset[str]:
    arguments = [
        each for function in filter(None, functions) for each in inspect.signature(function).parameters.values()
    ]
    return frozenset(each.name for each in arguments if each.kind is each.KEYWORD_ONLY)


class FixedSettings:
    """An env's physics is traced when it is built. An attribute that is set later, as in classic envs, cannot act."""

    _keywords: Collection[str] = ()
    _parameters: Collection[str] = ()

    def _fix(self, keywords: Collection[str], parameters: Collection[str]) -> None:
        """Names that the env already holds are its own."""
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
        if type(self).__module__.startswith(f"{__package__}."):  # a user's subclass may keep what it likes
            self._require_free(name)
        super().__setattr__(name, value)

    def __getstate__(self) -> bytes:
        """Rewards are closures and plants may come from a script, which plain pickle refuses."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

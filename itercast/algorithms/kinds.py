"""Find a kind of method by its name."""

from inspect import isabstract

from itercast.algorithms.gradient_method import GradientMethod
from itercast.model.method import KINDS, Method
from itercast.support.checks import choose

_OTHER_NAMES = {"adamw": "adam", "signsgd": "sign_sgd"}


def method_named(name: str) -> type[Method]:
    """Return the class of the method with this name, which may be built in or a user's own."""
    public = {known: kind for known, kind in KINDS.items() if not known.startswith("_")}
    kinds = {known: kind for known, kind in public.items() if not isabstract(kind) and kind is not GradientMethod}
    spelt = name.lower().replace("-", "_")
    return choose("method", _OTHER_NAMES.get(spelt, spelt), kinds)

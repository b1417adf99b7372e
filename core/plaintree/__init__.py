"""Tables in, readable trees out.

    model = plaintree.fit("claims.csv", target="fraud")
    print(model)
    model.predict([{"amount": 2500}])

Each name is imported on first use, so that the command and the client start without NumPy or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plaintree.client import Client
    from plaintree.errors import InputError, PlaintreeWarning
    from plaintree.fitted import FittedModel, fit, import_model, load
    from plaintree.predict.policy import Policy

    __version__: str

__all__ = [
    "Client",
    "FittedModel",
    "InputError",
    "PlaintreeWarning",
    "Policy",
    "__version__",
    "fit",
    "import_model",
    "load",
]

_MODULES = {
    "fitted": ("fit", "load", "import_model", "FittedModel"),
    "client": ("Client",),
    "predict.policy": ("Policy",),
    "errors": ("InputError", "PlaintreeWarning"),
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one that this returns.

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("plaintree")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"plaintree.{module}"), name)
        raise AttributeError(f"module 'plaintree' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

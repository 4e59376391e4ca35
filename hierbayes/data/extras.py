"""Optional packages, which load when first used."""

from importlib import import_module
from typing import Any


def optional(module: str, purpose: str) -> Any:
    """Import a module of the extra that is named after its package, or say how to install it."""
    package = module.partition(".")[0]
    try:
        import_module(package)
    except ImportError:
        raise ModuleNotFoundError(
            f'{purpose} needs {package}. Install it: pip install "hierbayes[{package}]"',
            name=package,
        ) from None
    return import_module(module)

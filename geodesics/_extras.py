"""Optional dependencies."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """Says how to install what is missing."""


def required(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}. In a clone of geodesics, run: pip install '.[{extra}]'"
        ) from None

"""Optional dependencies."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """Says how to install what is missing."""


def advice(error: ModuleNotFoundError, extra: str) -> str:
    return f"This needs {error.name}. Run: pip install 'representation-geodesics[{extra}]'"


def required(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(advice(error, extra)) from None

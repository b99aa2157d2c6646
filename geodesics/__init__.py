"""Representation geodesics: the paths of features through a Leaky ResNet of least weight norm."""

import lazy_loader

__version__ = "0.1.0"

# The stub lists the names. They load on first use, so that a command can configure JAX beforehand.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Numerics for boundary-value problems in JAX: Legendre bases, Gauss collocation and meshes."""

from bvpax.legendre import gauss_rule, gauss_tableau, legendre_basis, lobatto_rule
from bvpax.mesh import Mesh

__all__ = ["Mesh", "gauss_rule", "gauss_tableau", "legendre_basis", "lobatto_rule"]

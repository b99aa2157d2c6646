"""The least curvature of J at a geodesic."""

import equinox as eqx
from jaxtyping import Array, Bool, Float

from geodesics._discrete.hessian import is_downhill, least_curvature, path_of
from geodesics._discrete.passes import Path
from geodesics._model.weights import WeightPath
from geodesics._result.geodesic import Geodesic
from solvekit import kernel


class Curvature(eqx.Module):
    """The least eigenvalue of the Hessian of J in W, with the norm of L²(0, 1).

    Attributes:
        value: in units of λ/D, the penalty's own curvature. It is reached along `direction`, so a
            negative value proves a saddle, even if `error` is large.
        error: the eigenvector's residual. Some eigenvalue lies at least this near to `value`.
        direction: a change of W with norm 1.
        is_saddle: whether `value` is more negative than the path's own error could make it.
    """

    value: Float[Array, ""]
    error: Float[Array, ""]
    direction: WeightPath
    is_saddle: Bool[Array, ""]


@kernel
def curvature(geodesic: Geodesic) -> Curvature:
    """Tell a minimum from a saddle, from products with the Hessian alone.

    For ReLU it is the curvature with the rounded kink of `certificate.smoothing`.
    """
    problem, certificate = geodesic._single().problem, geodesic.certificate
    path = path_of(geodesic.weights, problem.depth, geodesic.finite)
    value, error, vector = least_curvature(problem, certificate.smoothing, path)
    direction = WeightPath(path.mesh.lengths, Path(path.mesh, vector).coefficients)
    return Curvature(value, error, direction, is_downhill(value, certificate.stationarity))

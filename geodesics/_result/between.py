"""A and B between the nodes of a path. Samples are columns."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from geodesics._discrete.hessian import differentiable_scheme
from geodesics._model.activations import smoothed
from geodesics._model.compiling import for_certificate
from geodesics._model.dynamics import momentum_velocity, velocity
from geodesics._model.integrate import Interval, State
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath, restricted
from geodesics._result.certificate import Certificate, Request, Trajectory
from geodesics._result.layer_certificate import layer_trajectory
from geodesics._result.path_certificate import accuracy_for, measure_path, sample_points
from solvekit import kernel, precisely, replace


class Route(eqx.Module):
    problem: Problem
    weights: WeightPath
    trajectory: Trajectory

    def rounded(self, smoothing: Array) -> "Route":
        """The route that B belongs to, which for ReLU has a rounded kink."""
        if (states := self.trajectory.rounded) is None:
            return self
        problem = replace(self.problem, activation=smoothed(self.problem.activation, smoothing))
        return Route(problem, self.weights, self.trajectory._replace(states=states, rounded=None))

    def stepped(self, p: Array) -> tuple[State, State]:
        """For a finite network: on the straight line from a layer's start to its end."""
        mesh, (states, momenta, *_) = self.weights.mesh, self.trajectory
        index, s = mesh.locate(p)
        A, B, step = states[index], momenta[index], mesh.lengths[index]
        given = self.weights.coefficients[index, 0], self.problem.depth, self.problem.activation
        back = (1 - s) * step * momentum_velocity(A, B, *given)
        return A + s * step * velocity(A, *given), B - back

    def collocated(self, p: Array) -> tuple[State, State]:
        """By a Gauss step from either node: no error control, but derivatives in any mode."""
        problem, mesh = self.problem, self.weights.mesh
        index, s = mesh.locate(p)
        U, h = self.weights.coefficients[index] / problem.depth, problem.depth * mesh.lengths[index]
        scheme = differentiable_scheme(max(len(U) - 1, 5))
        before = restricted(U, 0 * s, s, scheme.degree), s * h, problem.activation
        after = restricted(U, s, 1 + 0 * s, scheme.degree), (1 - s) * h, problem.activation
        A, _ = scheme.forward(self.trajectory.states[index], *before)
        B, _ = scheme.backward(self.trajectory.momenta[index], scheme.forward(A, *after)[1], *after)
        return A, B


@partial(kernel, optimise=for_certificate)
def retraced(problem: Problem, weights: WeightPath, certificate: Certificate) -> Trajectory:
    """The trajectory behind a certificate, before any momenta were fitted."""
    if certificate.finite:
        return layer_trajectory(problem, weights, certificate.smoothing)
    error = jnp.maximum(certificate.stationarity, certificate.tol)
    request = Request.of(problem, certificate.smoothing, error)._replace(twice=np.False_)
    return measure_path(problem, weights, request).verified.trajectory


@eqx.filter_custom_jvp
def integrated(route: Route, p: Array, error: Array, *, momentum: bool) -> State:
    """A or B by adaptive steps, accurate enough for a path with a stationarity of `error`."""
    problem, weights, (states, momenta, *_) = route.problem, route.weights, route.trajectory
    index, s = weights.mesh.locate(p)
    accuracy = accuracy_for(problem, error)
    interval = Interval.of(weights, index, problem.depth, problem.activation, accuracy)
    if not momentum:
        return interval.forward(states[index], 0.0, s)
    points = s + (1 - s) * sample_points(weights)[0]
    return interval.momenta(interval.states(states[index], points), momenta[index], points)[0]


@integrated.def_jvp
@precisely
def _integrated_jvp(primals: tuple, tangents: tuple, *, momentum: bool) -> tuple[State, State]:
    (route, p, error), (moved, dp, _) = primals, tangents
    value = integrated(route, p, error, momentum=momentum)
    change = jnp.zeros_like(value)
    if jax.tree.leaves(moved):
        change += eqx.filter_jvp(lambda r: r.collocated(p)[momentum], (route,), (moved,))[1]
    if dp is not None:
        A = integrated(route, p, error, momentum=False)
        given = route.weights(p), route.problem.depth, route.problem.activation
        change += dp * (momentum_velocity(A, value, *given) if momentum else velocity(A, *given))
    return value, change

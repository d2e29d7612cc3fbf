"""Grady's random walker on a graph: the chance that a walk from each node ends at a mark of the object."""

import numpy as np

from streamtrack._simd.jit import lean_kernel

#: The iteration ends when no node's chance differs by more than this from the mean of its neighbours'.
TOLERANCE = 1e-6
MOST_ITERATIONS = 1000
#: Every node leaks this much, so that one which no mark reaches has the chance 0.
LEAK = 1e-9


def chances(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, to_object: np.ndarray, to_rest: np.ndarray
) -> np.ndarray:
    """Solve the graph's Laplace equation by conjugate gradients, with Jacobi's preconditioner.

    Parameters
    ----------
    first, second, weights
        The nodes that each edge joins, and its conductance.
    to_object, to_rest
        For each node, its conductance to the marks of the object, and to those of all else.
    """
    count = len(to_object)
    degrees = np.bincount(first, weights, count) + np.bincount(second, weights, count) + to_object + to_rest + LEAK
    solution = np.zeros(count)
    residual = to_object.astype(float)
    ends = np.array([first, second], np.uint32)
    _conjugate_gradients(ends, weights.astype(float), degrees, solution, residual, residual / degrees, np.empty(count))
    return solution


@lean_kernel
def _conjugate_gradients(
    ends: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    solution: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
) -> None:
    """Sums run in one order, which a BLAS library's would not on every machine."""
    nodes = range(len(degrees))
    energy = 0.0
    for node in nodes:
        energy += residual[node] * direction[node]
    for _ in range(MOST_ITERATIONS if energy > 0 else 0):
        for node in nodes:
            product[node] = degrees[node] * direction[node]
        for edge in range(len(weights)):
            product[ends[0, edge]] -= weights[edge] * direction[ends[1, edge]]
            product[ends[1, edge]] -= weights[edge] * direction[ends[0, edge]]
        curvature = 0.0
        for node in nodes:
            curvature += direction[node] * product[node]
        step = energy / curvature
        earlier_energy = energy
        energy = 0.0
        worst = 0.0
        for node in nodes:
            solution[node] += step * direction[node]
            residual[node] -= step * product[node]
            energy += residual[node] ** 2 / degrees[node]
            worst = max(worst, abs(residual[node]) / degrees[node])
        if worst < TOLERANCE:
            return
        for node in nodes:
            direction[node] = residual[node] / degrees[node] + energy / earlier_energy * direction[node]

"""The region with the most gain inside it for the least cost on its surface, by convex relaxation."""

import numpy as np

from streamtrack._simd.jit import f32, lean_kernel

#: The step in membership. The step in flow is the largest that is stable beside it.
PRIMAL_STEP = 0.35


def best_region(
    gain: np.ndarray, cost: np.ndarray, start: np.ndarray, voxel: np.ndarray, iterations: int
) -> np.ndarray:
    """Improve the mask `start` toward the one that maximises its total `gain` less its area weighted by `cost`.

    Membership is relaxed to [0, 1], which makes the problem convex, and is solved by Chambolle and Pock's primal-dual
    iteration. The dual is a flow between voxels, whose strength `cost` limits. The array's faces cost nothing.

    Parameters
    ----------
    gain, cost
        (z, y, x) float32. The cost must be positive, and lies half a voxel further along each axis.
    voxel
        A voxel's size along each axis.
    """
    depth, height, width = gain.shape
    member = start.astype(np.float32)
    # The last column repeats its neighbour, so that no flow leaves through that face.
    ahead = np.pad(member, ((0, 0), (0, 0), (0, 1)), mode="edge")
    flow_z = np.zeros((depth + 1, height, width), np.float32)
    flow_y = np.zeros((depth, height + 1, width), np.float32)
    flow_x = np.zeros((depth, height, width + 1), np.float32)
    weights = tuple(f32(1 / size) for size in voxel)
    dual_step = f32(1 / (4 * PRIMAL_STEP * sum(weight**2 for weight in weights)))
    for _ in range(iterations):
        _iterate(gain, cost, member, ahead, flow_z, flow_y, flow_x, weights, dual_step)
    return member > 0.5


@lean_kernel
def _iterate(
    gain: np.ndarray,
    cost: np.ndarray,
    member: np.ndarray,
    ahead: np.ndarray,
    flow_z: np.ndarray,
    flow_y: np.ndarray,
    flow_x: np.ndarray,
    weights: tuple[float, ...],
    dual_step: float,
) -> None:
    """Update the flows and then the membership, a row at a time. `ahead` is the extrapolated membership."""
    depth, height, width = member.shape
    per_z, per_y, per_x = weights
    for z in range(depth):
        for y in range(height):
            here = ahead[z, y]
            next_z = ahead[min(z + 1, depth - 1), y]
            next_y = ahead[z, min(y + 1, height - 1)]
            next_x = ahead[z, y, 1:]
            into_z = flow_z[z, y]
            out_z = flow_z[z + 1, y]
            into_y = flow_y[z, y]
            out_y = flow_y[z, y + 1]
            into_x = flow_x[z, y]
            out_x = flow_x[z, y, 1:]
            costs = cost[z, y]
            for x in range(width):
                along_z = out_z[x] + dual_step * per_z * (next_z[x] - here[x])
                along_y = out_y[x] + dual_step * per_y * (next_y[x] - here[x])
                along_x = out_x[x] + dual_step * per_x * (next_x[x] - here[x])
                strength = np.sqrt(along_z * along_z + along_y * along_y + along_x * along_x)
                allowed = costs[x] / max(costs[x], strength)
                out_z[x] = along_z * allowed
                out_y[x] = along_y * allowed
                out_x[x] = along_x * allowed
            gains = gain[z, y]
            members = member[z, y]
            for x in range(width):
                outflow = per_z * (out_z[x] - into_z[x]) + per_y * (out_y[x] - into_y[x])
                outflow += per_x * (out_x[x] - into_x[x])
                updated = min(max(members[x] + f32(PRIMAL_STEP) * (gains[x] + outflow), f32(0)), f32(1))
                here[x] = updated + updated - members[x]
                members[x] = updated
            here[width] = here[width - 1]

"""Compiling the kernels of the self-filter and the clearance before a live frame needs them."""

import numpy as np

from dspdh_ros.safety.background import background
from dspdh_ros.safety.clearance import gather
from dspdh_ros.safety.envelope import PlacedEnvelope
from dspdh_ros.safety.fixed_scene import SceneView
from dspdh_ros.safety.grid import coarse_grid
from dspdh_ros.safety.occupancy import Occupancy
from dspdh_ros.safety.segments import carved, nearest
from dspdh_ros.safety.self_filter import nearness, robot_mask
from dspdh_ros.safety.shadows import ShadowWatch
from dspdh_ros.safety.solid import Solid
from dspdh_ros.safety.tools import tool_profile
from dspdh_ros.sensing.camera import Camera


def warm_up() -> None:
    """Run every kernel once on a tiny scene, which compiles it or loads it from the cache."""
    grid, depth, still = coarse_grid(Camera(8, 8, 8.0, 8.0, 3.5, 3.5)), np.ones((8, 8), np.float32), np.eye(4)
    point = Solid.of(np.array([[0, 0, 0.5]]), np.zeros(1, np.int64), 0.01)
    robots, nothing = [PlacedEnvelope((point,), np.zeros(1, np.int64), still[None], 0.01, 0.0, True)], depth < 0
    scene = background(depth[None], np.zeros((1, 8, 8), np.uint8))
    view = SceneView(grid.camera, *scene, nothing, np.zeros((1, 3)), ({},))
    robot_mask(nearness(robots, depth, grid), depth, grid)
    tool_profile(depth, grid, nothing, nothing, still, still[2, :3])
    occupancy = Occupancy(depth / 2, 1.0, grid, view, robots, [0.0], np.empty((0, 4, 4)), 1.0)
    occupancy.add_shadows(ShadowWatch(), still, 0.0)
    nearest(robots[0], carved(gather(occupancy, []).possible, occupancy.free, still), 1.0)

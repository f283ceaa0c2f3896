from dataclasses import replace

import numpy as np
import pytest
from rig import CAMERA, Rig

from dspdh_ros.geometry import apply, rigid
from dspdh_ros.safety.grid import coarse_grid
from dspdh_ros.safety.segments import FreeSpace, Segments, carved, nearest, segments_of


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_what_trying_every_pair_finds(seed):
    rng, grid, (robot,) = np.random.default_rng(seed), coarse_grid(CAMERA), Rig().look()._robots
    front = np.where(rng.random(grid.shape) < 0.003, rng.uniform(0.5, 3, grid.shape), np.inf).astype(np.float32)
    end = front + rng.uniform(0, 0.3, grid.shape).astype(np.float32)
    segments = segments_of(front, end, np.zeros(grid.shape, np.uint8), grid, 1, np.array([0.0, 9.0]))
    clusters = robot.clusters
    points = apply(robot.poses[np.repeat(clusters.solids, np.diff(clusters.starts))], clusters.points)
    rays = np.column_stack([segments.rows[:, :2], np.ones(len(segments.rows))])
    depths = (points @ rays.T / np.square(rays).sum(1)).clip(*segments.rows[:, 2:4].T)
    distances = np.linalg.norm(depths[..., None] * rays - points[:, None], axis=2) - segments.spread * depths
    assert nearest(robot, segments, 1.0).distance == pytest.approx(distances.min(), abs=0.0011)
    assert nearest(robot, segments, distances.min() - 0.01) is None


@pytest.mark.parametrize("distortion", [(), (-0.2, 0.05, 0, 0, 0)])
def test_another_camera_takes_away_just_what_it_sees_through(distortion):
    grid = coarse_grid(replace(CAMERA, distortion=distortion))
    free = np.where(abs(grid.rays[..., 0] - 0.4) < 0.1, 0, 5).astype(np.float32)
    ray = Segments(np.array([[0, 0, 1.5, 2.6, 1]], np.float32), np.array([0, 1]), 0.0)
    other_from_camera = rigid((0, np.pi / 2, 0), (-2, 0, 1))  # it looks at the ray from 1 m to the side
    ((start, end),) = carved(ray, FreeSpace(free, grid), other_from_camera).rows[:, 2:4]
    assert (start, end) == pytest.approx((2.3, 2.5), abs=0.03)

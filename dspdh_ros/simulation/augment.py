"""Changes to a finished depth image: the paper's augmentations, and views that are narrower or cut the robot."""

import numpy as np

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.props import between


def move_cloud(depth: Array, keypoints: Array, camera: Camera, rng: np.random.Generator) -> tuple[Array, Array]:
    """Turn the point cloud by up to 5 degrees about X and Y, move it up to 8 cm along X and Z, and project it."""
    rows, columns = np.nonzero(depth)
    z = depth[rows, columns]
    points = np.column_stack([camera.rays(np.column_stack([columns, rows])) * z[:, None], z])
    pivot = rigid(translation=points.mean(0) if len(points) else np.zeros(3))
    turn, shift = np.radians(rng.uniform(-5, 5, 3)) * (1, 1, 0), rng.uniform(-0.08, 0.08, 3) * (1, 0, 1)
    motion = pivot @ rigid(turn, shift) @ np.linalg.inv(pivot)
    points = points @ motion[:3, :3].T + motion[:3, 3]
    points = points[camera.sees(points)]
    u, v = np.floor(camera.project(points) + 0.5).astype(int).T
    moved = np.full(depth.size, np.inf, np.float32)
    np.minimum.at(moved, v * camera.width + u, points[:, 2].astype(np.float32))
    return np.nan_to_num(moved, posinf=0).reshape(depth.shape), apply(motion, keypoints)


def pepper(depth: Array, rng: np.random.Generator) -> None:
    """Blank 10 to 15% of the pixels, in place."""
    depth *= rng.random(depth.shape, np.float32) > between(rng, 0.1, 0.15)


def drop_rectangles(depth: Array, rng: np.random.Generator) -> None:
    """Blank a few small rectangles, in place."""
    for top, left, height, width in rng.random((int(rng.integers(1, 6)), 4)):
        row, column = int(top * depth.shape[0]), int(left * depth.shape[1])
        depth[row : row + 4 + int(28 * height), column : column + 4 + int(28 * width)] = 0


def narrower_view(camera: Camera, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """The (left, top, right, bottom) of the image that a sensor with a longer lens would fill."""
    half_width = camera.fx * between(rng, 0.52, 1.0)
    half_height = half_width * (9 / 16, 3 / 4, 0.83)[rng.integers(3)]
    left, top = max(int(camera.cx - half_width), 0), max(int(camera.cy - half_height), 0)
    return left, top, camera.width - left, camera.height - top


def cut_view(depth: Array, pixels: Array, rng: np.random.Generator) -> Array:
    """Blank, in place, what lies beyond a straight border through the robot. Return which keypoints stay in view.

    `pixels` (K, 2) are the keypoints, with the base first. The border has any slant, as a real image's has in a view
    that was turned. Two times in three it takes away the base's side.
    """
    known = pixels[np.isfinite(pixels[:, 0])]
    if len(known) < 2:
        return np.ones(len(pixels), bool)
    x, y = known[0] - known[1:].mean(0)
    angle = np.arctan2(y, x) + rng.normal(0, 0.6) if rng.random() < 2 / 3 else between(rng, -np.pi, np.pi)
    outward = np.array([np.cos(angle), np.sin(angle)])
    extents = known @ outward
    border = extents.max() - np.ptp(extents) * between(rng, -0.05, 0.75)
    height, width = depth.shape
    depth[np.arange(width) * outward[0] > border - np.arange(height)[:, None] * outward[1]] = 0
    return np.asarray(pixels @ outward <= border)

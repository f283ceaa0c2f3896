"""The skeleton drawn over the depth image."""

from collections.abc import Sequence

import cv2
import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import Look
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import metres

BONE, JOINT, TRUTH = (255, 190, 40), (255, 255, 255), (60, 230, 120)
"""RGB"""
_WIDEST = 960


def draw(robot: Robot, depth: Array, camera: Camera, pose: Pose | None, truth: Array | None = None) -> Array:
    """An RGB picture, at most 960 pixels wide."""
    step = -(-camera.width // _WIDEST)
    z = metres(depth[::step, ::step])
    nearness = cv2.convertScaleAbs(
        np.maximum(1 - z / np.float32(1.6 * robot.camera_distance[1]), 0.12) * (z > 0), alpha=300
    )
    picture = cv2.cvtColor(cv2.applyColorMap(nearness, cv2.COLORMAP_BONE), cv2.COLOR_BGR2RGB)
    scale = max(picture.shape[1] / 512, 1)
    for points, bone, joint, width in ((truth, TRUTH, TRUTH, 1), (pose.keypoints if pose else None, BONE, JOINT, 2)):
        if points is None:
            continue
        pixels = camera.project(points) / step
        shown = np.asarray((abs(pixels) < 1e4).all(1))
        fixed = [tuple(pixel) for pixel in (np.where(shown[:, None], pixels, 0) * 16).astype(int).tolist()]
        for a, b in robot.bone_ends[shown[robot.bone_ends].all(1)]:
            cv2.line(picture, fixed[a], fixed[b], bone, round(width * scale), cv2.LINE_AA, 4)
        for index in np.flatnonzero(shown):
            cv2.circle(picture, fixed[index], round(16 * (width + 1) * scale), joint, -1, cv2.LINE_AA, 4)
    if pose:
        label = f"{pose.known.sum()}/{len(pose.names)} joints" if pose.status is Status.TRACKING else str(pose.status)
        cv2.putText(picture, label, (8, round(20 * scale)), cv2.FONT_HERSHEY_SIMPLEX, 0.5 * scale, BONE, 1, cv2.LINE_AA)
    return picture


def of_look(robots: Sequence[Robot], look: Look, clearances: Sequence[Clearance] | None) -> Array:
    """One camera's image with what was found in it."""
    return draw(robots[0], look.depth, look.camera, look.poses[0])


class Mosaic:
    """The latest overlay of each camera, side by side."""

    def __init__(self, robots: Sequence[Robot], cameras: int) -> None:
        self._robots, self._cameras = robots, cameras

    def add(self, camera: int, look: Look, clearances: Sequence[Clearance] | None) -> Array | None:
        """Take in one image. Returns a picture if it is time for the video's next one."""
        return None if camera else of_look(self._robots, look, clearances)


def contact_sheet(pictures: list[Array], columns: int = 4, width: int = 384) -> Array:
    """Pictures of one size in a grid."""
    size = width, pictures[0].shape[0] * width // pictures[0].shape[1]
    tiles = [cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in pictures]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])

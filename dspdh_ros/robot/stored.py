"""A `Robot` on disk, as model folders and the import cache hold it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dspdh_ros.errors import DspdhError
from dspdh_ros.robot.description import Z_UP, Keypoint, Robot
from dspdh_ros.robot.kinematics import Joint, Kinematics
from dspdh_ros.robot.mesh import Mesh

DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError, DspdhError)
"""The exceptions that reading damaged files may raise."""
SURFACE = "surface.safetensors"
_KINEMATICS, _LICENCE = "kinematics.json", "ROBOT_LICENSE"


def write_robot(robot: Robot, folder: Path) -> dict[str, Any]:
    """Write the robot's files, and return the rest of it as entries for the folder's manifest."""
    faces = robot.surface.faces.astype(np.min_scalar_type(robot.surface.faces.max()))
    (folder / SURFACE).write_bytes(save({**robot.surface._asdict(), "faces": faces}))
    joints = ",\n".join(json.dumps(asdict(joint)) for joint in robot.kinematics.joints)
    (folder / _KINEMATICS).write_text(f"[\n{joints}\n]\n")
    if robot.licence:
        (folder / _LICENCE).write_text(robot.licence, "utf-8")
    return {
        "robot": robot.name,
        "keypoints": [asdict(keypoint) for keypoint in robot.keypoints],
        "bones": robot.bones,
        "camera_distance": robot.camera_distance,
        "optional_links": robot.optional_links,
        "up": robot.up,
    }


def read_robot(folder: Path, manifest: dict[str, Any]) -> Robot:
    """The robot that `write_robot` stored."""
    surface = Mesh(**load_file(folder / SURFACE))
    robot = Robot(
        manifest["robot"],
        Kinematics([Joint(**joint) for joint in json.loads((folder / _KINEMATICS).read_bytes())]),
        surface._replace(faces=surface.faces.astype(np.int32)),
        tuple(Keypoint(**{**entry, "offset": tuple(entry["offset"])}) for entry in manifest["keypoints"]),
        tuple((a, b) for a, b in manifest["bones"]),
        tuple(manifest["camera_distance"]),
        tuple(manifest["optional_links"]),
        (folder / _LICENCE).read_text("utf-8") if (folder / _LICENCE).exists() else "",
        tuple(manifest.get("up", Z_UP)),
    )
    if len(robot.surface.face_start) != len(robot.kinematics.links) + 1:
        raise ValueError("its files do not belong together")
    _ = robot.keypoint_links, robot.bone_ends  # This makes unknown names fail here, and not on the first frame.
    return robot

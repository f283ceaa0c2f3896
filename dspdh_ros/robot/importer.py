"""Building a `Robot` from its description. What the robot file leaves open is chosen from the robot's shape."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from dspdh_ros.errors import RobotError
from dspdh_ros.robot.decimate import decimate
from dspdh_ros.robot.description import Keypoint, Robot
from dspdh_ros.robot.keypoints import Survey, choose_bones, choose_helpers, choose_keypoints
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.robot_file import RobotFile, entry, read_robot_file
from dspdh_ros.typed_files import mapping, name_in, numbers

_SIZES = (0.2, 6.0)
"""The plausible range of a robot's size, in metres."""
_LONGEST_OFFSET = 3.0
"""The greatest plausible distance of a keypoint from its link's origin, in metres."""
_MIN_AREA_SHARE = 0.002
"""If the surface area is below this share of the robot's size squared, the meshes were scaled down twice."""
_log = logging.getLogger(__name__)


def import_robot(source: str | Path) -> Robot:
    """Import a URDF, a xacro, a robot file, the name of a shipped one, or the text of a URDF. It takes seconds."""
    return build_robot(read_robot_file(source))[0]


def log_warnings(name: str, warnings: Iterable[str]) -> None:
    """Log what the import of a robot left out or found doubtful."""
    for warning in warnings:
        _log.warning("Robot %s: %s", name, warning)


def build_robot(file: RobotFile) -> tuple[Robot, list[str]]:
    """Read and simplify the meshes, and choose the keypoints. The warnings are logged, and returned too."""
    from dspdh_ros.robot.shapes import link_meshes  # It imports trimesh, which a start from the cache does not need.

    config = file.choices
    kinematics = file.urdf.kinematics
    warnings = list(file.urdf.warnings)
    pieces = link_meshes(file.urdf, warnings.append)
    warnings = list(dict.fromkeys(warnings))
    log_warnings(file.name, warnings)
    keypoints = [_keypoint(item, helper=False) for item in entry(config, "keypoints", list)]
    helpers = [_keypoint(item, helper=True) for item in entry(config, "helpers", list)]
    optional = tuple(name_in(link, "an entry of `optional_links`") for link in entry(config, "optional_links", list))
    for link in (*(keypoint.link for keypoint in keypoints + helpers), *optional):
        kinematics.link(link)  # This raises for an unknown link.
    survey = _checked_survey(kinematics, Mesh.of(pieces))
    keypoints = keypoints or choose_keypoints(survey)
    if "helpers" not in config:
        helpers = choose_helpers(survey, keypoints)
    names = [keypoint.name for keypoint in keypoints + helpers]
    if len(set(names)) < len(names) or len(keypoints) < 3:
        raise RobotError(f"need at least 3 keypoints and no name twice, but have: {', '.join(names)}")
    robot = Robot(
        file.name,
        kinematics,
        Mesh.of([decimate(*piece, tolerance=0.0006 * survey.size) for piece in pieces]),
        (*keypoints, *helpers),
        tuple(choose_bones(kinematics, keypoints)),
        _camera_distance(config, survey.size),
        optional,
        file.licence,
        _up(config["up"]) if "up" in config else file.urdf.up,
    )
    return robot, warnings


def _checked_survey(kinematics: Kinematics, surface: Mesh) -> Survey:
    """Survey the robot, and refuse it if its size is implausible."""
    area = surface.areas().sum()
    if not area > 0:
        raise RobotError("the robot has no surface: all of its shapes are empty")
    survey = Survey(kinematics, surface)
    if not _SIZES[0] <= survey.size <= _SIZES[1]:
        sizes = [np.ptp(vertices, axis=0).max() if len(vertices) else 0 for vertices, _ in surface.pieces()]
        raise RobotError(
            f"the robot is {survey.size:.3g} m across, outside {_SIZES[0]} to {_SIZES[1]} m, and its largest link is "
            f"{kinematics.links[int(np.argmax(sizes))]}, at {max(sizes):.3g} m: lengths in a URDF are metres, and "
            'a mesh in millimetres needs scale="0.001 0.001 0.001"'
        )
    if area < _MIN_AREA_SHARE * survey.size**2:
        raise RobotError(
            f"the links have only {1e4 * area:.2g} cm² of surface in a robot {survey.size:.2g} m across: "
            "a mesh in metres, or a DAE file that states its unit, needs no scale"
        )
    return survey


def _up(value: Any) -> tuple[float, ...]:
    direction = numbers(value, "`up`", 3)
    if not direction.any():
        raise RobotError("`up` must be a direction, such as [0, 1, 0]")
    return tuple((direction / np.linalg.norm(direction)).tolist())


def _keypoint(item: Any, helper: bool) -> Keypoint:
    if not isinstance(item, dict):
        link = name_in(item, "a keypoint")
        return Keypoint(link, link, helper=helper)
    if not {"name", "link"} <= mapping(item, "a keypoint", ("name", "link", "offset")).keys():
        raise RobotError(f"a keypoint is a link's name or {{name, link, offset: [x, y, z]}}, not {item}")
    name = name_in(item["name"], "a keypoint's name")
    link, what = name_in(item["link"], f"the link of keypoint {name}"), f"the offset of keypoint {name}"
    offset = numbers(item.get("offset", (0, 0, 0)), what, 3)
    if np.linalg.norm(offset) > _LONGEST_OFFSET:
        raise RobotError(f"{what} must be in metres, up to {_LONGEST_OFFSET:g}, not {item['offset']}")
    return Keypoint(name, link, tuple(offset.tolist()), helper)


def _camera_distance(config: dict[str, Any], size: float) -> tuple[float, float]:
    # The depth bins run from 0.3 to 4.74 m.
    farthest = min(max(2.3 * size, 1.0), 3.7)
    value = config.get("camera_distance", (max(farthest / 3, 0.35 + min(size, 1) / 2.5), farthest))
    near, far = (round(distance, 2) for distance in numbers(value, "`camera_distance`", 2).tolist())
    if not 0.35 <= near < far <= 4.5:
        raise RobotError(f"`camera_distance` must be [near, far], from 0.35 to 4.5 metres, not {value}")
    return near, far

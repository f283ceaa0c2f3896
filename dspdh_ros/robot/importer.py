"""A `Robot` from its description, with whatever the robot file leaves open chosen from the robot's shape."""

from pathlib import Path
from typing import Any

from dspdh_ros.errors import RobotError
from dspdh_ros.robot.decimate import decimate
from dspdh_ros.robot.description import Keypoint, Robot
from dspdh_ros.robot.keypoints import Survey, choose_bones, choose_helpers, choose_keypoints
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.robot_file import RobotFile, entry, read_robot_file

_SIZES = (0.2, 6.0)


def import_robot(source: str | Path) -> Robot:
    """Import a URDF, a xacro, a robot file, the name of a shipped one, or the text of a URDF. It takes seconds."""
    return build_robot(read_robot_file(source))


def build_robot(file: RobotFile) -> Robot:
    """Read and simplify the meshes, and choose the keypoints."""
    from dspdh_ros.robot.shapes import link_mesh  # a start from the cache must not pay for importing trimesh

    config, kinematics = file.choices, file.urdf.kinematics
    pieces = [link_mesh(*link) for link in zip(kinematics.links, file.urdf.shapes, strict=True)]
    keypoints = [_keypoint(item, False) for item in entry(config, "keypoints", list)]
    helpers = [_keypoint(item, True) for item in entry(config, "helpers", list)]
    optional = tuple(map(str, entry(config, "optional_links", list)))
    for link in (*(keypoint.link for keypoint in keypoints + helpers), *optional):
        kinematics.link(link)
    survey = Survey(kinematics, Mesh.of(pieces))
    if not _SIZES[0] <= survey.size <= _SIZES[1]:
        raise RobotError(
            f"the robot is {survey.size:.3g} m across, outside {_SIZES[0]} to {_SIZES[1]} m: "
            'a mesh in millimetres needs scale="0.001 0.001 0.001"'
        )
    keypoints = keypoints or choose_keypoints(survey)
    if "helpers" not in config:
        helpers = choose_helpers(survey, keypoints)
    names = [keypoint.name for keypoint in keypoints + helpers]
    if len(set(names)) < len(names) or len(keypoints) < 3:
        raise RobotError(f"need at least 3 keypoints and no name twice, but have: {', '.join(names)}")
    return Robot(
        file.name,
        kinematics,
        Mesh.of([decimate(*piece, tolerance=0.0006 * survey.size) for piece in pieces]),
        (*keypoints, *helpers),
        tuple(choose_bones(kinematics, keypoints)),
        _camera_distance(config, survey.size),
        optional,
        file.licence,
    )


def _keypoint(item: Any, helper: bool) -> Keypoint:
    if not isinstance(item, dict):
        return Keypoint(str(item), str(item), helper=helper)
    try:
        x, y, z = map(float, item["offset"])
        return Keypoint(str(item["name"]), str(item["link"]), (x, y, z), helper)
    except (KeyError, TypeError, ValueError) as error:
        raise RobotError(f"a keypoint is a link's name or {{name, link, offset: [x, y, z]}}, not {item}") from error


def _camera_distance(config: dict[str, Any], size: float) -> tuple[float, float]:
    # The depth bins run from 0.3 to 4.74 m.
    farthest = min(max(2.3 * size, 1.0), 3.7)
    value = config.get("camera_distance", (max(farthest / 3, 0.35 + min(size, 1) / 2.5), farthest))
    try:
        near, far = (round(float(distance), 2) for distance in value)
    except (TypeError, ValueError):
        near = far = 0
    if not 0.35 <= near < far <= 4.5:
        raise RobotError(f"`camera_distance` must be [near, far], from 0.35 to 4.5 metres, not {value}")
    return near, far

"""A `Robot` from a URDF, a robot file or the name of a shipped one. Needs the `train` extra."""

from pathlib import Path
from typing import Any

from dspdh_ros import resources
from dspdh_ros.errors import RobotError
from dspdh_ros.files import read_mapping
from dspdh_ros.robot.decimate import decimate
from dspdh_ros.robot.description import Keypoint, Robot
from dspdh_ros.robot.keypoints import Survey, choose_bones, choose_helpers, choose_keypoints
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.urdf import read_urdf, resolve

_KEYS = ("urdf", "xacro_arguments", "keypoints", "helpers", "optional_links", "camera_distance", "licence")
_SIZES = (0.2, 6.0)


def import_robot(source: str | Path) -> Robot:
    """Read a description, and choose whatever its robot file leaves open."""
    known = resources.shipped("config/robots", "*.yaml")
    path = known.get(str(source), Path(source).expanduser()).absolute()
    if not path.is_file():
        raise RobotError(f"{source} is neither a file nor one of the robots {', '.join(known)}")
    has_file = path.suffix.lower() in (".yaml", ".yml")
    config = read_mapping(path, _KEYS) if has_file else {"urdf": str(path)}
    if not isinstance(config.get("urdf"), str):
        raise RobotError(f"{path} needs a line `urdf: PATH`")
    urdf = resolve(config["urdf"], path.parent)
    arguments = {key: str(value) for key, value in _field(config, "xacro_arguments", dict).items()}
    name, kinematics, pieces = read_urdf(urdf, arguments)
    keypoints = [_keypoint(entry, False) for entry in _field(config, "keypoints", list)]
    helpers = [_keypoint(entry, True) for entry in _field(config, "helpers", list)]
    optional = tuple(map(str, _field(config, "optional_links", list)))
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
        path.stem if has_file else name,
        kinematics,
        Mesh.of([decimate(*piece, tolerance=0.0006 * survey.size) for piece in pieces]),
        (*keypoints, *helpers),
        tuple(choose_bones(kinematics, keypoints)),
        _camera_distance(config, survey.size),
        optional,
        _licence(config, path.parent, urdf),
    )


def _field(config: dict[str, Any], key: str, kind: type) -> Any:
    value = config.get(key) or kind()
    if not isinstance(value, kind):
        raise RobotError(f"`{key}` must be a {'list' if kind is list else 'mapping'}, not {value!r}")
    return value


def _keypoint(entry: Any, helper: bool) -> Keypoint:
    if not isinstance(entry, dict):
        return Keypoint(str(entry), str(entry), helper=helper)
    try:
        x, y, z = map(float, entry["offset"])
        return Keypoint(str(entry["name"]), str(entry["link"]), (x, y, z), helper)
    except (KeyError, TypeError, ValueError) as error:
        raise RobotError(f"a keypoint is a link's name or {{name, link, offset: [x, y, z]}}, not {entry}") from error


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


def _licence(config: dict[str, Any], near: Path, urdf: Path) -> str:
    """The surface is derived from the meshes, so their licence travels with it."""
    if "licence" in config:
        files = [resolve(str(config["licence"]), near)]
    else:
        files = [file for folder in urdf.parents[:2] for file in sorted(folder.glob("LICEN[CS]E*"))]
    return files[0].read_text(errors="replace") if files else ""

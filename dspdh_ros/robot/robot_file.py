"""What a user names as a robot: a robot file, a URDF or xacro file, or the text of a URDF."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from dspdh_ros import resources
from dspdh_ros.errors import RobotError
from dspdh_ros.robot.urdf import Urdf, read_urdf
from dspdh_ros.robot.uris import resolve
from dspdh_ros.typed_files import decode, read_mapping

_KEYS = ("urdf", "xacro_arguments", "keypoints", "helpers", "optional_links", "camera_distance", "up", "licence")
_ROBOT_FILES = (".yaml", ".yml", ".json")


class RobotFile(NamedTuple):
    """Everything that an import depends on, except the contents of the mesh files."""

    name: str
    urdf: Urdf
    choices: dict[str, Any]
    """The entries of the robot file. There are none for a bare URDF."""
    licence: str


def shipped_robots() -> dict[str, Path]:
    """The robot files that can be given by name."""
    return resources.shipped("config/robots", "*.yaml")


def is_urdf_text(source: str | Path) -> bool:
    """Whether `source` is XML itself, and not the name of something."""
    return isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")


def is_description(source: str | Path) -> bool:
    """Whether `source` is meant for `read_robot_file`, even if it names a file that is missing."""
    if is_urdf_text(source) or str(source) in shipped_robots():
        return True
    path = Path(source).expanduser()
    return path.is_file() or (path.suffix.lower() in (".urdf", ".xacro", *_ROBOT_FILES) and not path.is_dir())


def read_robot_file(source: str | Path) -> RobotFile:
    """Read a description, and expand its xacro. No mesh is opened."""
    if is_urdf_text(source):
        urdf = read_urdf(str(source).lstrip("\ufeff \t\r\n"), {})
        return RobotFile(urdf.name, urdf, {}, "")
    known = shipped_robots()
    path = known.get(str(source)) or (
        resolve(source, Path.cwd()) if isinstance(source, str) else source.expanduser().absolute()
    )
    if not path.is_file():
        raise RobotError(f"{source} is neither a file nor one of the robots {', '.join(known)}")
    if path.suffix.lower() not in _ROBOT_FILES:
        urdf = read_urdf(path, {})
        return RobotFile(urdf.name, urdf, {}, _licence({}, path.parent, path))
    choices = read_mapping(path, _KEYS)
    if not isinstance(choices.get("urdf"), str):
        raise RobotError(f"{path} needs a line `urdf: PATH`")
    file = resolve(choices["urdf"], path.parent)
    arguments = {key: _argument(key, value) for key, value in entry(choices, "xacro_arguments", dict).items()}
    return RobotFile(path.stem, read_urdf(file, arguments), choices, _licence(choices, path.parent, file))


def _argument(name: str, value: Any) -> str:
    """A xacro argument as it would be typed on the command line."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+,\d+", value):
        raise RobotError(f"the xacro argument {name} is {value}: write decimals with a point, not a comma")
    return "" if value is None else str(value)


def entry(choices: dict[str, Any], key: str, kind: type) -> Any:
    """A list or a mapping from a robot file; an empty one if it is not there."""
    value = choices.get(key) or kind()
    if not isinstance(value, kind):
        raise RobotError(f"`{key}` must be a {'list' if kind is list else 'mapping'}, not {value!r}")
    return value


def _licence(choices: dict[str, Any], near: Path, urdf: Path) -> str:
    """The text of the meshes' licence, which is stored with the surface because that is derived from them."""
    if choices.get("licence"):
        files = [resolve(str(choices["licence"]), near)]
        if not files[0].is_file():
            raise RobotError(f"the licence {files[0]} is missing")
    else:
        files = [file for folder in urdf.parents[:2] for file in sorted(folder.glob("LICEN[CS]E*")) if file.is_file()]
    return decode(files[0].read_bytes()).replace("\r\n", "\n") if files else ""

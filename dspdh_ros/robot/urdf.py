"""URDF and xacro to kinematics and each link's shapes."""

import os
import re
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import xacro
import xacro.substitution_args
from scipy.spatial.transform import Rotation

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Joint, Kinematics

_XACRO = threading.Lock()
"""xacro keeps its state in globals."""


class Shape(NamedTuple):
    """One piece of a link's geometry."""

    kind: str
    """`box`, `cylinder`, `sphere` or `mesh`."""
    size: list[float]
    """A box's sides, a cylinder's radius and length, a sphere's radius, or a mesh's scale."""
    origin: Array
    file: Path | None = None


class Urdf(NamedTuple):
    """A description whose meshes have been found, but not read."""

    name: str
    kinematics: Kinematics
    shapes: list[list[Shape]]
    """Those of each link."""
    text: str
    """The XML, with any xacro expanded."""


def find_package(name: str, near: Path) -> Path:
    """A ROS package's folder: around `near`, in a sourced workspace, or in a pip package of that name."""
    # colcon's install/<name> is a prefix with the package's name, so the share folder in it must be tried first.
    layouts = (f"share/{name}", "", f"{name}/share/{name}", name)
    folders = [parent / layout for parent in (near, *near.parents) for layout in layouts]
    folders += [Path(prefix, "share", name) for prefix in _paths("AMENT_PREFIX_PATH")]
    folders += [folder for root in _paths("ROS_PACKAGE_PATH") for folder in (Path(root), Path(root, name))]
    for folder in folders:
        manifest = folder / "package.xml"
        if (folder.name == name and folder.is_dir()) or (
            manifest.is_file() and f"<name>{name}</name>".encode() in manifest.read_bytes()
        ):
            return folder
    for distribution in metadata.distributions(name=name):
        for file in distribution.files or ():
            if f"share/{name}/" in file.as_posix():
                return Path(str(file.locate()).partition(f"share/{name}/")[0], "share", name)
    raise RobotError(_not_found(name))


def _paths(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def resolve(uri: str, near: Path, find: Callable[[str, Path], Path] = find_package) -> Path:
    """The file that a `package://`, `file://` or plain path names, seen from the folder `near`."""
    if uri.removeprefix("file://").startswith("package://"):
        package, _, rest = uri.partition("package://")[2].partition("/")
        try:
            return find(package, near) / rest
        except RobotError as error:
            raise RobotError(f"{uri}: {error}") from error
    plain = unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri.replace("\\", "/")
    return near / Path(plain).expanduser()


def read_urdf(source: Path | str, arguments: dict[str, str]) -> Urdf:
    """Read a URDF or xacro: a file, or the text itself, whose relative paths start in the working folder."""
    if isinstance(source, Path) and not source.is_file():
        raise RobotError(f"no such robot description: {source}")
    title, near = (str(source), source.parent) if isinstance(source, Path) else ("the URDF text", Path.cwd())
    text = _expand(source, title, near, arguments)
    root = ElementTree.fromstring(text)
    if root.tag.rpartition("}")[2] != "robot":
        raise RobotError(f"{title} is no URDF: its root element is <{root.tag}>, not <robot>")
    links = {link.get("name"): link for link in root.findall("{*}link")}
    joints = [_joint(joint) for joint in root.findall("{*}joint")]
    if not joints:
        raise RobotError(f"{title} has no joints: if it only defines macros, give the xacro that calls them")
    for joint in joints:
        for name in (joint.parent, joint.child):
            if name not in links:
                raise RobotError(f"{title}: joint {joint.name} names the unknown link {name!r}")
    kinematics = _without_world(Kinematics(joints))
    if not kinematics.variables:
        raise RobotError(f"{title} has no joint that moves")
    drawn = "{*}visual" if root.find("{*}link/{*}visual") is not None else "{*}collision"
    locate = partial(resolve, near=near, find=cache(find_package))
    shapes = [[_shape(name, part, locate) for part in links[name].findall(drawn)] for name in kinematics.links]
    if not any(shapes):
        raise RobotError(f"{title} has neither visual nor collision geometry")
    return Urdf(root.get("name", "robot"), kinematics, shapes, text)


def _expand(source: Path | str, title: str, near: Path, arguments: dict[str, str]) -> str:
    with _XACRO:
        # xacro's own $(find) knows only sourced workspaces, and needs ROS.
        xacro.substitution_args._eval_find = cache(partial(_find_or_defer, near=near))
        try:
            if isinstance(source, Path):
                return str(xacro.process_file(str(source), mappings=dict(arguments)).toxml())
            xacro.init_stacks(str(near / "text"))
            document = xacro.parse(source)
            xacro.process_doc(document)
            return str(document.toxml())
        except Exception as error:  # it raises whatever its parsers and expressions meet
            raise RobotError(f"cannot read {title}: {error}{_advice(source, error)}") from error


def _advice(source: Path | str, error: Exception) -> str:
    """What may mend a xacro that failed."""
    if package := re.search(r"package://([^/\s]+)", str(error)):
        return f". {_not_found(package[1])}"
    if not isinstance(source, Path) or not isinstance(error, xacro.XacroException):
        return ""
    text = source.read_text("utf-8", errors="replace")
    names = dict.fromkeys(re.findall(r"""(?:\$\(arg\s+|:arg\s+name=["'])([\w-]+)""", text))
    if not names and "substitution argument" not in str(error):
        return ""
    return (
        f". If it needs arguments, write a robot file such as robot.yaml with the two lines `urdf: {source}` and "
        "`xacro_arguments: {NAME: VALUE}`, and give that file instead"
        + (f". Its arguments are {', '.join(names)}" if names else "")
    )


def _not_found(package: str) -> str:
    return f"package {package} not found: install it, source its workspace or set ROS_PACKAGE_PATH"


def _find_or_defer(package: str, near: Path) -> str:
    """A missing package is an error only where something is read from it; a Gazebo plugin's is not."""
    try:
        return str(find_package(package, near))
    except RobotError:
        return f"package://{package}"


def _without_world(kinematics: Kinematics) -> Kinematics:
    """Gazebo's anchor, and a table fixed to it, are no part of the robot."""
    mounts = [link for link, parent in enumerate(kinematics.tree.parent) if parent == 0]
    carriers = [link for link in mounts if kinematics.below[kinematics.variable_link, link].any()]
    if kinematics.links[0] != "world" or len(carriers) != 1 or kinematics.moves[carriers[0]].any():
        return kinematics
    return Kinematics([j for j in kinematics.joints if kinematics.below[kinematics.link(j.parent), carriers[0]]])


def _attribute(element: Element, tag: str, name: str) -> str:
    """An attribute of the child `tag`; empty if either is missing."""
    child = element.find("{*}" + tag)
    return "" if child is None else child.get(name, "").strip()


def _numbers(owner: str, element: Element, tag: str, name: str, default: str = "", count: int = 1) -> list[float]:
    text = _attribute(element, tag, name) or default
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) == 1 and name == "scale":
        numbers *= count
    if len(numbers) != count or np.isnan(numbers).any() or (np.isinf(numbers).any() and tag != "limit"):
        raise RobotError(f"{owner}: the {name} of <{tag}> must be {count} number(s), not {text!r}")
    return numbers


def _origin(owner: str, element: Element) -> Array:
    origin = np.eye(4)
    origin[:3, :3] = Rotation.from_euler("xyz", _numbers(owner, element, "origin", "rpy", "0 0 0", 3)).as_matrix()
    origin[:3, 3] = _numbers(owner, element, "origin", "xyz", "0 0 0", 3)
    return origin


def _joint(element: Element) -> Joint:
    name, kind = element.get("name", ""), element.get("type", "untyped")
    numbers = partial(_numbers, f"joint {name}", element)
    axis, limits = np.array([1.0, 0, 0] if kind == "fixed" else numbers("axis", "xyz", "1 0 0", 3)), None
    if not np.linalg.norm(axis) > 0:
        raise RobotError(f"joint {name} has a zero axis")
    if kind in ("revolute", "prismatic"):
        limits = numbers("limit", "lower", "0") + numbers("limit", "upper", "0")
        if element.find("{*}limit") is None or limits[0] > limits[1]:
            raise RobotError(f"joint {name} is {kind}, so it needs a lower and an upper limit")
    return Joint(
        name,
        kind,
        _attribute(element, "parent", "link"),
        _attribute(element, "child", "link"),
        _origin(f"joint {name}", element).tolist(),
        (axis / np.linalg.norm(axis)).tolist(),
        limits,
        _attribute(element, "mimic", "joint") or None,
        numbers("mimic", "multiplier", "1")[0],
        numbers("mimic", "offset", "0")[0],
    )


def _shape(link: str, part: Element, locate: Callable[[str], Path]) -> Shape:
    geometry = part.find("{*}geometry")
    kind = geometry[0].tag.rpartition("}")[2] if geometry is not None and len(geometry) else ""
    if geometry is None or kind not in ("box", "cylinder", "sphere", "mesh"):
        raise RobotError(f"link {link} has a geometry that is no box, cylinder, sphere or mesh")
    numbers, origin = partial(_numbers, f"link {link}", geometry, kind), _origin(f"link {link}", part)
    if kind == "box":
        return Shape(kind, numbers("size", count=3), origin)
    if kind != "mesh":
        return Shape(kind, numbers("radius") + (numbers("length") if kind == "cylinder" else []), origin)
    file = locate(uri := _attribute(geometry, kind, "filename"))
    if not file.is_file():
        raise RobotError(f"link {link}: the mesh {uri} is missing (looked for {file})")
    return Shape(kind, numbers("scale", "1", 3), origin, file)

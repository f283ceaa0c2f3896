"""Reading the kinematics and each link's shapes from a URDF or xacro."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array
from dspdh_ros.robot.arm import GRIPPER_NAME
from dspdh_ros.robot.expand import expand
from dspdh_ros.robot.kinematics import Joint, Kinematics
from dspdh_ros.robot.mount import without_world
from dspdh_ros.robot.uris import find_package, resolve
from dspdh_ros.typed_files import plain_typography

_DIMENSIONS = {"cylinder": ("radius", "length"), "capsule": ("radius", "length"), "sphere": ("radius",)}
_MOST_LINKS = 1000
_LONGEST_SLIDE = 50.0
"""A prismatic joint with a longer travel than this, in metres, has limits in millimetres or placeholder limits."""
_LIMITS_IN_DEGREES = (20, 720)
"""A revolute joint's limit in this range was probably written in degrees. Larger values stand for no limit."""


class Shape(NamedTuple):
    """One piece of a link's geometry."""

    kind: str
    """`box`, `cylinder`, `capsule`, `sphere` or `mesh`."""
    size: list[float]
    """A box's sides, a cylinder's or capsule's radius and length, a sphere's radius, or a mesh's scale."""
    origin: Array
    """(4, 4): `link_from_shape`."""
    file: Path | None = None
    visual: bool = True
    """False for collision geometry."""


class Urdf(NamedTuple):
    """A description whose meshes have been found, but not read."""

    name: str
    kinematics: Kinematics
    shapes: list[list[Shape]]
    """Each link's visual geometry or, if it has none, its collision geometry."""
    text: str
    """The XML, with any xacro expanded."""
    up: tuple[float, ...]
    """The direction against gravity, in the base's frame."""
    warnings: list[str]
    """Messages about what was left out or looks wrong."""


def read_urdf(source: Path | str, arguments: dict[str, str]) -> Urdf:
    """Read a URDF or xacro: a file, or the text itself, whose relative paths start in the working folder."""
    if isinstance(source, Path) and not source.is_file():
        raise RobotError(f"no such robot description: {source}")
    title, near = (str(source), source.parent) if isinstance(source, Path) else ("the URDF text", Path.cwd())
    text = expand(source, title, near, arguments)
    try:
        return _read(text, near)
    except ElementTree.ParseError as error:
        raise RobotError(f"cannot read {title}: {error}") from error
    except RobotError as error:
        raise RobotError(f"{title}: {error}") from error


def _read(text: str, near: Path) -> Urdf:
    root = ElementTree.fromstring(text)
    if _tag(root) != "robot":
        raise RobotError(f"it is no URDF: its root element is <{_tag(root)}>, not <robot>")
    links = _by_name(root, "link")
    if len(links) > _MOST_LINKS:
        raise RobotError(f"it has {len(links)} links, and the limit is {_MOST_LINKS}")
    joints = [_joint(joint) for joint in _by_name(root, "joint").values()]
    if not joints:
        raise RobotError("it has no joints: if it only defines macros, give the xacro that calls them")
    for joint in joints:
        for name in (joint.parent, joint.child):
            if name not in links:
                raise RobotError(f"joint {joint.name} names the unknown link {name!r}")
    kinematics, up = without_world(joints)
    warnings = _check_limits(kinematics.joints)
    if outside := [name for name, link in links.items() if name not in kinematics.links and _parts(link)]:
        warnings.append(f"these links are not attached to {kinematics.links[0]} and are left out: {', '.join(outside)}")
    locate = partial(_mesh_file, near=near, find=cache(find_package))
    shapes = [_shapes(name, _parts(links[name]), locate, warnings) for name in kinematics.links]
    if not any(shapes):
        raise RobotError("it has neither visual nor collision geometry")
    return Urdf(root.get("name", "robot"), kinematics, shapes, text, up, warnings)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _by_name(root: Element, tag: str) -> dict[str, Element]:
    elements = root.findall("{*}" + tag)
    names = [element.get("name", "").strip() for element in elements]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RobotError(f"more than one {tag} is named {repeated[0]!r}")
    return dict(zip(names, elements, strict=True))


def _attribute(element: Element, tag: str, name: str) -> str:
    """An attribute of the child element `tag`, or empty text if either is missing."""
    child = element.find("{*}" + tag)
    return "" if child is None else child.get(name, "").strip()


def _numbers(owner: str, element: Element, tag: str, name: str, default: str = "", count: int = 1) -> list[float]:
    """The `count` numbers in the attribute `name` of the child element `tag`. `owner` names the element in errors."""
    text = plain_typography(_attribute(element, tag, name)) or default
    # Commas count as separators only if they separate all the numbers, since "0 0,1" has a decimal comma.
    words = text.split(",") if text.count(",") == count - 1 > 0 else text.split()
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = []
    if len(numbers) == 1 and name == "scale":
        numbers *= count
    if len(numbers) != count or np.isnan(numbers).any() or (np.isinf(numbers).any() and tag != "limit"):
        hint = ": write decimals with a point" if "," in text else ""
        raise RobotError(f"{owner}: the {name} of <{tag}> must be {count} number(s), not {text!r}{hint}")
    return numbers


def _origin(owner: str, element: Element) -> Array:
    numbers = partial(_numbers, owner, element, "origin")
    origin = np.eye(4)
    if _attribute(element, "origin", "quat_xyzw"):  # URDF 1.1
        quaternion = numbers("quat_xyzw", count=4)
        if _attribute(element, "origin", "rpy") or not np.linalg.norm(quaternion) > 0:
            raise RobotError(f"{owner}: <origin> needs either rpy or a quat_xyzw that is not zero")
        origin[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
    else:
        origin[:3, :3] = Rotation.from_euler("xyz", numbers("rpy", "0 0 0", 3)).as_matrix()
    origin[:3, 3] = numbers("xyz", "0 0 0", 3)
    return origin


def _joint(element: Element) -> Joint:
    name = element.get("name", "").strip()
    kind = element.get("type", "untyped")
    numbers = partial(_numbers, f"joint {name}", element)
    has_axis = kind in ("revolute", "continuous", "prismatic")
    axis = np.array(numbers("axis", "xyz", "1 0 0", 3) if has_axis else [1.0, 0, 0])
    limits = None
    if not np.linalg.norm(axis) > 0:
        raise RobotError(f"joint {name} has a zero axis")
    if kind in ("revolute", "prismatic"):
        if element.find("{*}limit") is None:
            raise RobotError(f"joint {name} is {kind}, so it needs a lower and an upper limit")
        limits = numbers("limit", "lower", "0") + numbers("limit", "upper", "0")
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


def _check_limits(joints: Sequence[Joint]) -> list[str]:
    """Refuse limits that leave no range to search for a pose, and return warnings about doubtful ones."""
    warnings, unset = [], []
    for joint in joints:
        if not joint.limits or joint.mimics:  # A mimic joint follows its leader, whatever its own limits are.
            continue
        lower, upper = joint.limits
        stated = f"joint {joint.name} has limits of {lower:g} to {upper:g}"
        if lower > upper:
            raise RobotError(f"{stated}: the lower limit must not be above the upper one")
        if joint.kind == "prismatic" and not upper - lower <= _LONGEST_SLIDE:
            raise RobotError(f"{stated}: give its real travel, in metres")
        if lower == upper == 0 and not GRIPPER_NAME.search(joint.name):
            unset.append(joint.name)
        elif lower == upper:
            warnings.append(f"{stated}, so it is taken never to move")
        elif joint.kind == "revolute" and _LIMITS_IN_DEGREES[0] <= max(-lower, upper) <= _LIMITS_IN_DEGREES[1]:
            warnings.append(f"{stated}, which are read as radians: convert them if they are degrees")
    if unset:
        raise RobotError(
            f"these joints have limits of 0 to 0, so they could never move: {', '.join(unset)}. "
            "Give each its lower and upper limit, or make it continuous or fixed"
        )
    return warnings


def _parts(link: Element) -> list[Element]:
    """The link's <visual> elements that have a geometry, or else its <collision> elements that do."""
    visual, collision = (
        [part for part in link.findall("{*}" + tag) if part.find("{*}geometry/*") is not None]
        for tag in ("visual", "collision")
    )
    return visual or collision


def _shapes(link: str, parts: list[Element], locate: Callable[[str], Path], warnings: list[str]) -> list[Shape]:
    shapes = []
    owner = f"link {link}"
    for part in parts:
        geometry = next(geometry for geometry in part.findall("{*}geometry") if len(geometry))
        kind = _tag(geometry[0])
        file = None
        numbers = partial(_numbers, owner, geometry, kind)
        if len(part.findall("{*}geometry/*")) > 1:
            warnings.append(f"{owner} has several shapes in one <{_tag(part)}>; as in RViz, only the first is used")
        if kind == "box":
            size = numbers("size", count=3)
        elif kind in _DIMENSIONS:
            size = [numbers(name)[0] for name in _DIMENSIONS[kind]]
        elif kind == "mesh":
            size = numbers("scale", "1", 3)
            uri = _attribute(geometry, kind, "filename")
            if not (file := locate(uri)).is_file():
                raise RobotError(f"{owner}: the mesh {uri} is missing (looked for {file})")
        else:
            raise RobotError(f"{owner} has a <{kind}>, which is no box, cylinder, capsule, sphere or mesh")
        shapes.append(Shape(kind, size, _origin(owner, part), file, _tag(part) == "visual"))
    return shapes


def _mesh_file(uri: str, near: Path, find: Callable[[str, Path], Path]) -> Path:
    """Find a mesh. Exporters write relative paths from either the description's folder or the package above it."""
    file = resolve(uri, near, find)
    if file.is_file():
        return file
    above = resolve(uri, near.parent, find)
    return above if above.is_file() else file

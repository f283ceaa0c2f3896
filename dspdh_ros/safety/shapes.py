"""The boxes, cylinders and spheres that users declare: tools and loads on links, and zones to ignore."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER, SHAPES
from dspdh_ros.typed_files import flag, mapping, name_in, numbers, read_mapping

_KINDS = {"box": (BOX, 3), "cylinder": (CYLINDER, 2), "sphere": (BALL, 1)}
_FORMS = {"box": "box: [x, y, z]", "cylinder": "cylinder: [radius, length]", "sphere": "sphere: radius"}
_LARGEST_ATTACHMENT, _LARGEST_ZONE = 3.0, 20.0
"""Metres. A larger number is most likely in millimetres."""
_THICKEST_ZONE = 1.0
"""Metres that the shortest side of a zone may have."""
_MOST_SHAPES = 64
_PLACE = ("xyz", "rpy")


class Shape(NamedTuple):
    """One of `mesh.SHAPES`, stretched and placed."""

    kind: int
    parent_from_unit: Array
    """(4, 4) affine: from the shape that spans -1 to 1, to the frame that it is given in."""
    link: int | None
    """The link whose frame that is; None for the first camera's optical frame."""

    @property
    def mesh(self) -> tuple[Array, Array]:
        """Vertices and faces."""
        vertices, faces = SHAPES[self.kind]
        return apply(self.parent_from_unit, vertices), faces

    @property
    def outline(self) -> Array:
        """(N, 2, 3): the edges that run round the shape or along it, to draw."""
        vertices, faces = SHAPES[self.kind]
        a, b = vertices[np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0).T]
        off_axis = np.minimum(np.hypot(*a.T[:2]), np.hypot(*b.T[:2])) > 0
        straight = np.isclose(a[:, 2], b[:, 2]) | np.isclose(a[:, :2], b[:, :2]).all(1)
        return apply(self.parent_from_unit, np.stack([a, b], 1)[off_axis & straight])


class Attachments(NamedTuple):
    """The contents of an attachments file."""

    shapes: dict[str, list[Shape]]
    """By name. Those without one are under ""."""
    detached: set[str]
    """The names that the robot does not carry at the start."""


class Zone(NamedTuple):
    """A box in which changes do not count."""

    shape: Shape
    robot: int
    """Whose link the shape is given in, if any."""


def read_attachments(path: Path, robot: Robot) -> Attachments:
    """Read a file with the key `attachments`."""
    found = Attachments({}, set())
    for what, entry in _entries(read_mapping(path, ["attachments"]).get("attachments"), f"{path}: attachment"):
        shape, name = (
            _attachment(entry, what, robot, ("name", "attached")),
            "" if entry.get("name") in (None, "") else name_in(entry["name"], f"{what}: name"),
        )
        found.shapes.setdefault(name, []).append(shape)
        if not flag(entry.get("attached", True), f"{what}: attached"):
            if not name:
                raise DspdhError(f"{what} is not attached, so it needs a name to be attached by")
            found.detached.add(name)
    return found


def parse_load(entries: Any, name: str, robot: Robot) -> list[Shape]:
    """The shapes in one entry of an attachments file, or in a list of them."""
    shapes = [_attachment(entry, what, robot, ()) for what, entry in _entries(entries, f"the load {name!r}: shape")]
    if not shapes:
        raise DspdhError(f"the load {name!r} has no shapes")
    return shapes


def read_zones(path: Path, robots: Sequence[Robot], names: Sequence[str]) -> list[Zone]:
    """Read a file with the key `zones`."""
    zones = []
    for what, entry in _entries(read_mapping(path, ["zones"]).get("zones"), f"{path}: zone"):
        mapping(entry, what, ("box", "xyz", "rpy", "link", "robot", "name"))
        owner = name_in(entry["robot"], f"{what}: robot") if "robot" in entry else names[0]
        if owner not in names or ("link" in entry and "robot" not in entry and len(robots) > 1):
            raise DspdhError(f"{what} must name the robot that its link belongs to: {', '.join(names)}")
        if "robot" in entry and "link" not in entry:
            raise DspdhError(f"{what} names a robot, so it needs the link that it is given in")
        robot = robots[names.index(owner)]
        shape = _shape(entry, what, robot, ["box"], _LARGEST_ZONE)
        if 2 * np.linalg.norm(shape.parent_from_unit[:3, :3], axis=0).min() > _THICKEST_ZONE:
            raise DspdhError(
                f"{what} is over {_THICKEST_ZONE:g} m in every direction, so it could hide a whole person: give its "
                "sides in metres, and keep it close round the parts"
            )
        if shape.link is not None and robot.kinematics.moves[shape.link].any():
            raise DspdhError(f"{what} is on {entry['link']}, which moves: use {robot.kinematics.links[0]}")
        zones.append(Zone(shape, names.index(owner)))
    return zones


def _entries(value: Any, what: str) -> list[tuple[str, Any]]:
    entries = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if len(entries) > _MOST_SHAPES:
        raise DspdhError(f"{what} {len(entries)} is past the limit of {_MOST_SHAPES}")
    return [(f"{what} {number}", entry) for number, entry in enumerate(entries, 1)]


def _attachment(entry: Any, what: str, robot: Robot, more_keys: Collection[str]) -> Shape:
    if mapping(entry, what, ("link", *_KINDS, "xyz", "rpy", *more_keys)).get("link") in (None, ""):
        raise DspdhError(f"{what} needs the link that it is on: {', '.join(robot.kinematics.links)}")
    return _shape(entry, what, robot, _KINDS, _LARGEST_ATTACHMENT)


def _shape(entry: dict[str, Any], what: str, robot: Robot, kinds: Collection[str], largest: float) -> Shape:
    given = [key for key in kinds if key in entry]
    if len(given) != 1:
        raise DspdhError(f"{what} needs one shape: {' or '.join(_FORMS[kind] for kind in kinds)}")
    if isinstance(entry[given[0]], dict):
        raise DspdhError(f"{what} must give its size without keys, as in `{_FORMS[given[0]]}`")
    kind, count = _KINDS[given[0]]
    size = numbers(np.asarray(entry[given[0]], object).tolist(), f"{what}: {given[0]}", count)
    xyz, rpy = (numbers(np.asarray(entry.get(key, [0] * 3), object).tolist(), f"{what}: {key}", 3) for key in _PLACE)
    if size.min() <= 0 or max(size.max(), abs(xyz).max()) > largest:
        raise DspdhError(f"{what} must be in metres, with sizes above 0 and nothing over {largest:g}")
    if abs(rpy).max() > 2 * np.pi + 0.01:
        raise DspdhError(f"{what}: rpy must be in radians, but has {abs(rpy).max():g}")
    try:
        link = robot.kinematics.link(name_in(entry["link"], "link")) if "link" in entry else None
    except DspdhError as error:
        raise DspdhError(f"{what}: {error}") from error
    half = size / 2 if kind == BOX else np.array([size[0], size[0], size[-1] / count])
    return Shape(kind, rigid(Rotation.from_euler("xyz", rpy).as_rotvec(), xyz) * np.append(half, 1), link)

"""Tools and payloads that the URDF lacks, as simple shapes on links."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from dspdh_ros.errors import DspdhError
from dspdh_ros.files import read_mapping
from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER, SHAPES, Mesh

_SHAPES = {"box": (BOX, 3), "cylinder": (CYLINDER, 2), "sphere": (BALL, 1)}
_FORM = "{link: NAME, box: [x, y, z] | cylinder: [radius, length] | sphere: radius, xyz: [x, y, z], rpy: [r, p, y]}"


def with_attachments(robot: Robot, path: Path) -> Mesh:
    """The robot's surface with the shapes of a file added to their links."""
    entries, pieces = read_mapping(path, ["attachments"]).get("attachments") or [], robot.surface.pieces()
    for entry in entries if isinstance(entries, list) else [entries]:
        try:
            vertices, faces = _shape(entry)
            link = robot.kinematics.link(str(entry["link"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DspdhError(f"{path}: an attachment is {_FORM}, in metres up to 3 and radians, not {entry}") from error
        old_vertices, old_faces = pieces[link]
        pieces[link] = np.vstack([old_vertices, vertices]), np.vstack([old_faces, faces + len(old_vertices)])
    return Mesh.of(pieces)


def _shape(entry: dict[str, Any]) -> tuple[Array, Array]:
    (kind,) = entry.keys() - {"link", "xyz", "rpy"}
    shape, count = _SHAPES[kind]
    size = np.array(entry[kind], float).reshape(count)
    xyz, rpy = (np.array(entry.get(key, (0, 0, 0)), float).reshape(3) for key in ("xyz", "rpy"))
    if not (size.min() > 0 and size.max() <= 3 and abs(xyz).max() <= 3 and abs(rpy).max() <= 2 * np.pi):
        raise ValueError
    half = size / 2 if shape == BOX else np.array([size[0], size[0], size[-1] / count])
    vertices, faces = SHAPES[shape]
    return apply(rigid(Rotation.from_euler("xyz", rpy).as_rotvec(), xyz), vertices * half), faces

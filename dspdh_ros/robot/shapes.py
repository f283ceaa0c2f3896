"""A link's shapes and mesh files to one mesh. This is the only module that imports trimesh, which is slow to load."""

from typing import Any

import numpy as np
import trimesh

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array
from dspdh_ros.robot.urdf import Shape


def link_mesh(link: str, shapes: list[Shape]) -> tuple[Array, Array]:
    """The link's (vertices, faces) at full detail."""
    if not shapes:
        return np.empty((0, 3)), np.empty((0, 3), int)
    joined: Any = trimesh.util.concatenate([_mesh(link, shape).apply_transform(shape.origin) for shape in shapes])
    joined.merge_vertices(digits_vertex=5)
    return np.array(joined.vertices), np.array(joined.faces)


def _mesh(link: str, shape: Shape) -> Any:
    if shape.kind == "box":
        return trimesh.creation.box(shape.size)
    if shape.kind == "cylinder":
        return trimesh.creation.cylinder(radius=shape.size[0], height=shape.size[1])
    if shape.kind == "sphere":
        return trimesh.creation.icosphere(2, shape.size[0])
    try:
        scene = trimesh.load_scene(shape.file, skip_materials=True, process=False)
        # COLLADA states its unit; like RViz, ignore its up axis.
        scene = scene.convert_units("meters") if scene.units else scene
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    except Exception as error:  # each format's loader has its own
        raise RobotError(f"link {link}: cannot read the mesh {shape.file}: {error}") from error
    if not any(len(part.faces) for part in parts):
        raise RobotError(f"link {link}: the mesh {shape.file} has no triangles")
    meshes = [trimesh.Trimesh(part.vertices * shape.size, part.faces, process=False) for part in parts]
    joined: Any = trimesh.util.concatenate(meshes)
    joined.remove_infinite_values()
    return joined

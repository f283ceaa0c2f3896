"""Combining each link's shapes and mesh files into one mesh. Importing this module loads trimesh, which is slow."""

from functools import cache, partial

import numpy as np
import trimesh

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.mesh_files import GLTF, Z_UP_FROM_Y_UP, Warn, read_triangles
from dspdh_ros.robot.urdf import Shape, Urdf

_JOINT_GAP = 0.02
"""The distance in metres by which the meshes of a correct description may stop short of a joint."""


def link_meshes(urdf: Urdf, warn: Warn) -> list[tuple[Array, Array]]:
    """Each link's (vertices, faces) at full detail."""
    kinematics = urdf.kinematics
    read = cache(partial(read_triangles, warn=warn))

    def triangles(link: str, shapes: list[Shape], turn_gltf: bool) -> Array:
        parts = [np.empty((0, 3, 3))]
        for shape in shapes:
            try:
                corners = read(shape.file) if shape.file else _primitive(shape)
            except RobotError as error:
                raise RobotError(f"link {link}: {error}") from error
            if shape.file:
                if not len(corners):
                    result = "it is left out" if len(shapes) > 1 else "the link has no shape"
                    warn(f"link {link}: the mesh {shape.file} has no triangles, so {result}")
                if turn_gltf and _is_gltf(shape):
                    corners = corners @ Z_UP_FROM_Y_UP[:3, :3].T
                corners = corners * shape.size
                if np.prod(shape.size) < 0:  # A mirroring scale reverses the faces' winding.
                    corners = corners[:, ::-1]
            parts.append(corners @ shape.origin[:3, :3].T + shape.origin[:3, 3])
        return np.concatenate(parts)

    def all_links(turn_gltf: bool) -> list[Array]:
        return [triangles(*link, turn_gltf) for link in zip(kinematics.links, urdf.shapes, strict=True)]

    links = all_links(turn_gltf=True)
    if any(_is_gltf(shape) for shapes in urdf.shapes for shape in shapes):
        # glTF has y up. New releases of RViz turn that to z up and old ones do not, and descriptions exist for both.
        unturned = all_links(turn_gltf=False)
        if _joint_gaps(kinematics, links) > 2 * _joint_gaps(kinematics, unturned) + _JOINT_GAP:
            warn("the glTF meshes meet at the joints only if z is up in them, so they are not turned from glTF's y up")
            links = unturned
    visual = np.array([bool(shapes) and shapes[0].visual for shapes in urdf.shapes])
    return [_merged(corners) for corners in _without_planning_shapes(kinematics, links, visual, warn)]


def _is_gltf(shape: Shape) -> bool:
    return shape.file is not None and shape.file.suffix.lower() in GLTF


def _primitive(shape: Shape) -> Array:
    size = np.abs(shape.size)
    if not size.any() or (shape.kind != "box" and size[0] == 0):  # a placeholder
        return np.empty((0, 3, 3))
    if shape.kind == "box":
        mesh = trimesh.creation.box(size)
    elif shape.kind == "cylinder":
        mesh = trimesh.creation.cylinder(radius=size[0], height=max(size[1], 1e-4))
    elif shape.kind == "capsule":
        mesh = trimesh.creation.capsule(radius=size[0], height=size[1], count=(16, 16))
        mesh.apply_translation(-mesh.bounds.mean(0))
    else:
        mesh = trimesh.creation.icosphere(2, size[0])
    return np.array(mesh.triangles)


def _merged(corners: Array) -> tuple[Array, Array]:
    mesh = trimesh.Trimesh(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3), process=False)
    mesh.merge_vertices(digits_vertex=5)
    return np.array(mesh.vertices).reshape(-1, 3), np.array(mesh.faces, int).reshape(-1, 3)


def _outside(corners: Array, points: Array) -> Array:
    """How far each point (N, 3) is outside the triangles' bounding box."""
    return np.asarray(np.linalg.norm(points - points.clip(corners.min((0, 1)), corners.max((0, 1))), axis=1))


def _joint_gaps(kinematics: Kinematics, links: list[Array]) -> float:
    """The sum, over the moving joints, of the distances from the joint to the rigid bodies on either side of it."""
    poses = kinematics.forward(np.zeros(len(kinematics.variables)))
    total = 0.0
    for joint in np.flatnonzero(kinematics.tree.variable >= 0):
        local = apply(np.linalg.inv(poses), poses[joint, :3, 3])
        for body in (joint, kinematics.parent_body[joint]):
            members = [link for link in np.flatnonzero(kinematics.carrier == body) if len(links[link])]
            total += min((float(_outside(links[link], local[[link]])[0]) for link in members), default=0.0)
    return total


def _without_planning_shapes(kinematics: Kinematics, links: list[Array], visual: Array, warn: Warn) -> list[Array]:
    """Empty the collision-only links that exist for a motion planner, and not on the real robot.

    Such a link is fixed to one with visual geometry. It either pads a visible link, which then contains its centre in
    every pose, or is attached to the base to fence off the workspace.
    """
    rng = np.random.default_rng(0)
    kept = list(links)
    poses = np.array([kinematics.forward(kinematics.random_positions(rng)) for _ in range(8)])
    filled = np.array([len(corners) > 0 for corners in links])
    drawn = np.flatnonzero(filled & visual)
    for link in np.flatnonzero(filled & ~visual & np.isin(kinematics.carrier, kinematics.carrier[drawn])):
        name = kinematics.links[link]
        centre = (links[link].min((0, 1)) + links[link].max((0, 1))) / 2
        local = apply(np.linalg.inv(poses), apply(poses[:, link], centre)[:, None])
        if any(_outside(links[other], local[:, other]).max() <= 1e-3 for other in drawn):
            kept[link] = links[link][:0]
        elif kinematics.carrier[link] == 0 and not kinematics.below[kinematics.variable_link, link].any():
            warn(f"link {name} is fixed beside the base and has only collision geometry, so it is left out")
            kept[link] = links[link][:0]
    return kept

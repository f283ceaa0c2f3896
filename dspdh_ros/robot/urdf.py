"""URDF and xacro files to kinematics and one mesh per link."""

import io
import os
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import trimesh
import xacro
import xacro.substitution_args
import yourdfpy

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Joint, Kinematics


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
    raise RobotError(f"package {name} not found: install it, source its workspace or set ROS_PACKAGE_PATH")


def _paths(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def resolve(uri: str, near: Path) -> Path:
    """The file that a `package://`, `file://` or plain path names, seen from the folder `near`."""
    if uri.removeprefix("file://").startswith("package://"):
        package, _, rest = uri.partition("package://")[2].partition("/")
        try:
            return find_package(package, near) / rest
        except RobotError as error:
            raise RobotError(f"{uri}: {error}") from error
    plain = unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri.replace("\\", "/")
    return near / Path(plain).expanduser()


def read_urdf(path: Path, arguments: dict[str, str]) -> tuple[str, Kinematics, list[tuple[Array, Array]]]:
    """The robot's name, its kinematics, and each link's (vertices, faces) at full detail."""
    if not path.is_file():
        raise RobotError(f"no such robot description: {path}")
    # xacro's own $(find) knows only sourced workspaces, and needs ROS.
    xacro.substitution_args._eval_find = partial(_find_or_defer, near=path.parent)
    try:
        text = xacro.process_file(str(path), mappings=dict(arguments)).toxml()
        urdf = yourdfpy.URDF.load(io.BytesIO(text.encode()), build_scene_graph=False, load_meshes=False).robot
    except Exception as error:  # both libraries raise whatever their parsers meet
        raise RobotError(f"cannot read {path}: {type(error).__name__}: {error}") from error
    links = {link.name: link for link in urdf.links}
    for joint in urdf.joints:
        for name in (joint.parent, joint.child):
            if name not in links:
                raise RobotError(f"{path}: joint {joint.name} names the unknown link {name!r}")
    joints = [_joint(joint) for joint in urdf.joints]
    kinematics = Kinematics(joints)
    if kinematics.links[0] == "world":  # Gazebo's anchor, and a table fixed to it, are no part of the robot
        mounts = [link for link, parent in enumerate(kinematics.tree.parent) if parent == 0]
        carriers = [link for link in mounts if kinematics.below[kinematics.variable_link, link].any()]
        if len(carriers) == 1 and not kinematics.moves[carriers[0]].any():
            kinematics = Kinematics([j for j in joints if kinematics.below[kinematics.link(j.parent), carriers[0]]])
    if not kinematics.variables:
        raise RobotError(f"{path} has no joint that moves")
    drawn = "visuals" if any(link.visuals for link in urdf.links) else "collisions"
    pieces = [_link_mesh(name, getattr(links[name], drawn), path.parent) for name in kinematics.links]
    if not any(len(faces) for _, faces in pieces):
        raise RobotError(f"{path} has neither visual nor collision geometry")
    return urdf.name, kinematics, pieces


def _find_or_defer(package: str, near: Path) -> str:
    """A missing package is an error only where something is read from it; a Gazebo plugin's is not."""
    try:
        return str(find_package(package, near))
    except RobotError:
        return f"package://{package}"


def _joint(joint: Any) -> Joint:
    origin = np.eye(4) if joint.origin is None else joint.origin
    axis, limits = np.array([1.0, 0, 0]), None
    if joint.type != "fixed":
        if not np.linalg.norm(joint.axis) > 0:
            raise RobotError(f"joint {joint.name} has a zero axis")
        axis = joint.axis / np.linalg.norm(joint.axis)
    if joint.type in ("revolute", "prismatic"):
        limits = [joint.limit.lower or 0.0, joint.limit.upper or 0.0] if joint.limit else None
        if not limits or limits[0] > limits[1]:
            raise RobotError(f"joint {joint.name} is {joint.type}, so it needs a lower and an upper limit")
    mimic = (joint.mimic.joint, joint.mimic.multiplier, joint.mimic.offset) if joint.mimic else ()
    return Joint(joint.name, joint.type, joint.parent, joint.child, origin.tolist(), axis.tolist(), limits, *mimic)


def _link_mesh(link: str, parts: list[Any], near: Path) -> tuple[Array, Array]:
    meshes = []
    for part in parts:
        mesh = _shape(link, part.geometry, near)
        meshes.append(mesh if part.origin is None else mesh.apply_transform(part.origin))
    if not meshes:
        return np.empty((0, 3)), np.empty((0, 3), int)
    joined: Any = trimesh.util.concatenate(meshes)
    joined.merge_vertices(digits_vertex=5)
    return np.array(joined.vertices), np.array(joined.faces)


def _shape(link: str, geometry: Any, near: Path) -> Any:
    if geometry.box:
        return trimesh.creation.box(geometry.box.size)
    if geometry.cylinder:
        return trimesh.creation.cylinder(geometry.cylinder.radius, geometry.cylinder.length)
    if geometry.sphere:
        return trimesh.creation.icosphere(2, geometry.sphere.radius)
    if not geometry.mesh:
        raise RobotError(f"link {link} has a geometry that is no box, cylinder, sphere or mesh")
    file = resolve(geometry.mesh.filename, near)
    if not file.is_file():
        raise RobotError(f"link {link}: the mesh {geometry.mesh.filename} is missing (looked for {file})")
    try:
        scene = trimesh.load_scene(file, skip_materials=True)
        # COLLADA states its unit; like RViz, ignore its up axis.
        scene = scene.convert_units("meters") if scene.units else scene
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    except Exception as error:  # each format's loader has its own
        raise RobotError(f"link {link}: cannot read the mesh {file}: {error}") from error
    if not any(len(part.faces) for part in parts):
        raise RobotError(f"link {link}: the mesh {file} has no triangles")
    scale = 1.0 if geometry.mesh.scale is None else geometry.mesh.scale
    return trimesh.util.concatenate([trimesh.Trimesh(part.vertices * scale, part.faces) for part in parts])

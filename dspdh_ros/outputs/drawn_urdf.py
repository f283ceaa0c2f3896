"""A URDF with which RViz draws a robot as it was fitted."""

from hashlib import sha256
from xml.etree.ElementTree import Element, SubElement, tostring

from dspdh_ros import resources
from dspdh_ros.atomic import atomic_path
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot

_COLOUR = "0.51 0.67 0.86 1"


def drawn_urdf(robot: Robot, prefix: str) -> str:
    """The robot's surface, on links that are named `<prefix><link>`. Its meshes are written to the user's cache.

    The joints are floating, since TF gives each link's pose. Unlike the robot's own URDF, it has no `world` link.
    """
    root = Element("robot", name=robot.name)
    for name, (vertices, faces) in zip(robot.kinematics.links, robot.surface.pieces(), strict=True):
        link = SubElement(root, "link", name=prefix + name)
        if len(faces):
            visual = SubElement(link, "visual")
            SubElement(SubElement(visual, "geometry"), "mesh", filename=_mesh_uri(vertices, faces))
            SubElement(SubElement(visual, "material", name="fitted"), "color", rgba=_COLOUR)
    for joint in robot.kinematics.joints:
        element = SubElement(root, "joint", name=joint.name, type="floating")
        SubElement(element, "parent", link=prefix + joint.parent)
        SubElement(element, "child", link=prefix + joint.child)
    return tostring(root, encoding="unicode")


def _mesh_uri(vertices: Array, faces: Array) -> str:
    import trimesh  # It is slow to import, and most nodes never need it.

    data = trimesh.exchange.stl.export_stl(trimesh.Trimesh(vertices, faces, process=False))
    path = (resources.cache() / "meshes" / f"{sha256(data).hexdigest()[:32]}.stl").absolute()
    if not path.is_file():
        with atomic_path(path) as draft:
            draft.write_bytes(data)
    return path.as_uri()

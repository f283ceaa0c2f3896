"""Reading the triangles of mesh files, as RViz reads them. No part of a file is skipped without a warning.

STL and OBJ are parsed here, because trimesh returns no triangles or the wrong ones for files that RViz draws: a binary
STL with trailing bytes, or an OBJ with relative indices or a byte order mark.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array, apply, from_quaternion
from dspdh_ros.typed_files import decode

GLTF = (".gltf", ".glb")
Z_UP_FROM_Y_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float)
_STL_HEADER = 84
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_GLTF_TRIANGLE_FAN = 6
_COLLADA_EXTRAS = re.compile(
    "asset|extra|bind_material|instance_(light|camera)|library_(images|effects|materials|lights|cameras|animations)"
)
"""Elements that do not change the shape. A fault in one would make pycollada drop the geometry that refers to it."""

Warn = Callable[[str], None]


def read_triangles(path: Path, warn: Warn) -> Array:
    """The corners (F, 3, 3) of the file's triangles, along the file's own axes. There may be none."""
    try:
        data = path.read_bytes()
        suffix = path.suffix.lower()
        if data.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, not the mesh itself: run `git lfs pull` in its repository")
        if re.match(rb"\s*<(!doctype html|html)", data[:200], re.IGNORECASE):
            raise ValueError("it is a web page: download the raw file")
        if suffix not in _READERS:
            raise ValueError("its format is not supported: convert it to STL, DAE, OBJ, PLY, glTF or GLB")
        corners = np.asarray(_READERS[suffix](data, path, warn) if data else [], float).reshape(-1, 3, 3)
    except Exception as error:  # Each format's library raises its own errors.
        raise RobotError(f"cannot read the mesh {path}: {error}") from error
    finite = np.isfinite(corners).all((1, 2))
    if not finite.all():
        warn(f"{path} has {(~finite).sum()} triangles whose corners are not numbers; they are left out")
    return np.asarray(corners[finite])


def files_of(path: Path) -> list[Path]:
    """The mesh file, and the buffers beside it in which a glTF file keeps its vertices."""
    try:
        buffers = _gltf_header(path.read_bytes()).get("buffers", []) if path.suffix.lower() in GLTF else []
        uris = [buffer["uri"] for buffer in buffers if not buffer.get("uri", "data:").startswith("data:")]
    except (ValueError, AttributeError):  # `read_triangles` says what is wrong with it
        uris = []
    return [path, *(file for uri in uris if (file := path.parent / unquote(uri)).is_file())]


def _stl(data: bytes, path: Path, warn: Warn) -> Array:
    count = int.from_bytes(data[80:_STL_HEADER], "little")
    extra_bytes = len(data) - _STL_HEADER - count * _STL_FACET.itemsize
    # Binary files may begin with "solid" too, so that word alone does not identify an ASCII file.
    if extra_bytes != 0 and re.search(rb"(?i)facet\s+normal|endsolid", data[:2000].replace(b"\0", b"")):
        return _ascii_stl(decode(data), path, warn)
    if len(data) == 80:  # SolidWorks exports a bare header for a link with no body.
        return np.empty(0)
    if extra_bytes < 0:
        raise ValueError("it is cut short, or is no STL file: it has fewer bytes than its header states")
    if count == 0:  # A writer that streams cannot go back to fill in the count.
        count, extra_bytes = divmod(extra_bytes, _STL_FACET.itemsize)
    corners = np.frombuffer(data, _STL_FACET, count, _STL_HEADER)["corners"]
    if extra_bytes and not (abs(corners) < 1e6).all():
        raise ValueError("it is longer than its header states, and damaged: were its line ends converted as text?")
    if extra_bytes >= _STL_FACET.itemsize:
        warn(f"{path} has {extra_bytes} bytes after the {count} triangles that its header states; they are ignored")
    return corners


def _ascii_stl(text: str, path: Path, warn: Warn) -> Array:
    text = text.lower().replace(",", ".")
    vertices = re.findall(r"\svertex\s+([-+.\dn]\S*)\s+(\S+)\s+(\S+)", text)
    if len(vertices) != 3 * len(re.findall(r"\sendfacet\b", text)):
        raise ValueError("it is cut short, or has a facet that is not three vertices")
    if "endsolid" not in text[text.rfind("endfacet") + 1 :]:
        warn(f"{path} does not end with `endsolid`, so it may be cut short")
    return np.array(vertices, float)


def _obj(data: bytes, path: Path, warn: Warn) -> Array:
    vertices: list[list[str]] = []
    polygons = []
    text = re.sub(r"#[^\r\n]*", "", decode(data)).replace(",", ".")
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        keyword, *words = line.split() or [""]
        if keyword == "v":
            vertices.append(words[:3])
        elif keyword == "f":
            indices = [int(word.partition("/")[0]) for word in words]
            polygons.append([index - 1 if index > 0 else len(vertices) + index for index in indices])
        elif keyword == "surf":
            raise ValueError("it has free-form surfaces: export it as polygons")
    if "\0" in text or any(min(polygon, default=-1) < 0 or max(polygon) >= len(vertices) for polygon in polygons):
        raise ValueError("it is no OBJ file, or a face names a vertex that it does not have")
    return _triangulate(np.array(vertices, float).reshape(len(vertices), 3), polygons)


def _collada(data: bytes, path: Path, warn: Warn) -> Array:
    """The triangles in metres, scaled by the file's <unit>. Like RViz and Gazebo, this ignores its <up_axis>."""
    import collada

    root = ElementTree.fromstring(decode(data).strip())
    unit = root.find("{*}asset/{*}unit")
    metres = float(("1" if unit is None else unit.get("meter", "1")).replace(",", "."))
    for element in list(root.iter()):
        element[:] = [child for child in element if not _COLLADA_EXTRAS.fullmatch(child.tag.rpartition("}")[2])]
        if element.text and "," in element.text:
            element.text = element.text.replace(",", ".")
    document = collada.Collada(io.BytesIO(ElementTree.tostring(root)))
    scene = document.scene or next(iter(document.scenes), None)
    if scene is None:
        raise ValueError("it has no <visual_scene>")
    parts = [np.empty((0, 3, 3))]
    for placed in (*scene.objects("geometry"), *(skin.geometry for skin in scene.objects("controller"))):
        for primitive in placed.original.primitives:
            if primitive.vertex is None or isinstance(primitive, collada.lineset.LineSet):
                continue
            vertices = apply(placed.matrix.astype(float), primitive.vertex.astype(float))
            if isinstance(primitive, collada.polylist.Polylist):
                parts.append(_triangulate(vertices, [primitive.vertex_index[a:b] for a, b in primitive.polyindex]))
            else:
                parts.append(vertices[primitive.vertex_index])
    return np.concatenate(parts) * metres


def _gltf_header(data: bytes) -> Any:
    return json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")] if data.startswith(b"glTF") else data)


def _gltf(data: bytes, path: Path, warn: Warn) -> Array:
    header = _gltf_header(data)
    unsupported = [
        name for name in header.get("extensionsRequired", []) if not re.search("material|texture|light", name)
    ]
    unsupported += ["sparse accessors" for accessor in header.get("accessors", []) if "sparse" in accessor]
    modes = [primitive.get("mode") for mesh in header.get("meshes", []) for primitive in mesh["primitives"]]
    if _GLTF_TRIANGLE_FAN in modes:
        unsupported.append("triangle fans")
    if unsupported:
        raise ValueError(
            f"it uses {unsupported[0]}, which is not supported: export it as plain, uncompressed triangles"
        )
    roots = header["scenes"][header.get("scene", 0)].get("nodes", []) if header.get("scenes") else []
    if len(roots) == 1 and not _commutes_with_up_axis(header["nodes"][roots[0]]):
        warn(f"{path} has a transform on its root node. It is read as glTF specifies, and RViz may draw it otherwise")
    return _with_trimesh(data, path, warn)


def _commutes_with_up_axis(node: dict[str, Any]) -> bool:
    """Whether a root node's transform commutes with the rotation from y up to z up.

    RViz applies the two in the opposite order to ours, so it places the mesh elsewhere if they do not commute.
    """
    placed = from_quaternion(np.array(node.get("rotation", (0, 0, 0, 1))), node.get("translation", (0, 0, 0)))
    transform = np.reshape(node.get("matrix", np.eye(4)), (4, 4)).T @ placed * (*node.get("scale", (1, 1, 1)), 1)
    return bool(np.allclose(transform @ Z_UP_FROM_Y_UP, Z_UP_FROM_Y_UP @ transform, atol=1e-4))


def _with_trimesh(data: bytes, path: Path, warn: Warn) -> Array:
    import trimesh

    scene = trimesh.load_scene(path, file_type=path.suffix[1:].lower(), skip_materials=True, process=False)
    parts = [part.triangles for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    return np.concatenate([np.empty((0, 3, 3)), *parts])


def _triangulate(vertices: Array, polygons: Iterable[Sequence[int]]) -> Array:
    """The corners of triangles that cover the polygons, which may be concave."""
    by_length: dict[int, list[Sequence[int]]] = {}
    for polygon in polygons:
        by_length.setdefault(len(polygon), []).append(polygon)
    parts = [np.empty((0, 3, 3))]
    for length in (length for length in by_length if length >= 3):
        rings = vertices[np.array(by_length[length])]
        fans = rings[:, [(0, corner, corner + 1) for corner in range(1, length - 1)]]
        normals = np.cross(fans[:, :, 1] - fans[:, :, 0], fans[:, :, 2] - fans[:, :, 0])
        facing = normals.sum(1)
        folded = (np.einsum("pti,pi->pt", normals, facing) < -1e-6 * (facing**2).sum(1)[:, None]).any(1)
        parts += [fans[~folded].reshape(-1, 3, 3), *map(_clip_ears, rings[folded], facing[folded])]
    return np.concatenate(parts)


def _clip_ears(ring: Array, normal: Array) -> Array:
    """Triangulate a concave polygon by ear clipping: cut off convex corners that contain no other vertex."""
    triangles = []
    while len(ring) >= 3:
        for corner in range(len(ring)):
            ear = ring[[corner - 2, corner - 1, corner]]
            inward = np.cross(normal, ear[[1, 2, 0]] - ear)
            depths = ((ring[:, None] - ear) * inward).sum(2)
            others = (ring[:, None] != ear).any(2).all(1)
            if depths[corner, 0] > 0 and not (depths[others] >= 0).all(1).any():
                break
        triangles.append(ear)
        ring = np.delete(ring, corner - 1, axis=0)
    return np.array(triangles)


_READERS: dict[str, Callable[[bytes, Path, Warn], Array]] = {
    **dict.fromkeys((".stl", ".stla", ".stlb"), _stl),
    **dict.fromkeys(GLTF, _gltf),
    **dict.fromkeys((".ply", ".off"), _with_trimesh),
    ".obj": _obj,
    ".dae": _collada,
}

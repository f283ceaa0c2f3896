"""Mesh files as exporters write them give the triangles that RViz draws, or an error with the cause."""

import json

import numpy as np
import pytest
import trimesh

from dspdh_ros import DspdhError
from dspdh_ros.robot.mesh_files import files_of, read_triangles

BRICK = trimesh.creation.box(bounds=[(0.1, 0.2, 0.3), (0.2, 0.4, 0.7)])
BINARY, ASCII = BRICK.export(file_type="stl"), BRICK.export(file_type="stl_ascii")
DAE = """<?xml version="1.0" encoding="utf-8"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><created>Tuesday</created><unit meter="0.01" name="cm"/><up_axis>Y_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh><source id="p">
  <float_array id="a" count="18">200 100 0  100 100 0  100 200 0  0 200 0  0 0 0  200 0 0</float_array>
  <technique_common><accessor source="#a" count="6" stride="3">
  <param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/>
  </accessor></technique_common></source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
  FACES</mesh></geometry></library_geometries>
<library_nodes><node id="part"><instance_geometry url="#g"><bind_material><technique_common>
  <instance_material symbol="paint" target="#deleted"/></technique_common></bind_material></instance_geometry></node>
</library_nodes>
<library_visual_scenes><visual_scene id="s">
  <node id="one"><instance_node url="#part"/></node>
  <node id="two"><translate>0 0 50</translate><scale>-1 1 1</scale><instance_node url="#part"/></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#s"/></scene></COLLADA>"""
INPUT = '<input semantic="VERTEX" source="#v" offset="0"/>'


def read(folder, name, content, warnings=None):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_triangles(folder / name, pytest.fail if warnings is None else warnings.append)


def area(triangles):
    return trimesh.triangles.area(triangles).sum()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("upper.STL", BINARY),
        ("trailing.stl", BINARY + b"\r\n\x1a"),
        ("solid.stl", b"solid part".ljust(80) + BINARY[80:] + b"\0"),
        ("uncounted.stl", BINARY[:80] + bytes(4) + BINARY[84:]),
        ("ascii.stl", ASCII),
        ("windows.stl", ASCII.upper().replace("\n", "\r\n").encode("utf-8-sig")),
        ("wide.stl", ASCII.encode("utf-16")),
        ("german.stl", ASCII.replace(".", ",").replace("solid", "solid Gehäuse vertex").encode("cp1252")),
        ("brick.OBJ", BRICK.export(file_type="obj", header=None).strip().replace(" ", "\t").encode("utf-8-sig")),
        ("brick.ply", BRICK.export(file_type="ply")),
        ("ascii.PLY", BRICK.export(file_type="ply", encoding="ascii")),
        ("brick.GLB", BRICK.export(file_type="glb")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_one_brick_in_many_spellings(tmp_path, name, content):
    np.testing.assert_allclose(read(tmp_path, name, content), BRICK.triangles, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dae", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("a.stl", "\n<!DOCTYPE html><html>", "web page"),
        ("a.stl", BINARY[:-60], "cut short"),
        ("a.stl", ASCII[: ASCII.rindex("vertex")], "cut short"),
        ("a.stl", "../visual/a.stl", "no STL file"),
        ("a.stl", BINARY[:100] + b"\r" + BINARY[100:], "line ends"),
        ("a.obj", "v 0 0 0\nf 1 2 3", "names a vertex"),
        ("a.fbx", "Kaydara", "convert it to"),
        ("a.dae", DAE.replace("FACES", "").replace('url="#g"', 'url="#gone"'), "gone"),
        ("a.gltf", json.dumps({"extensionsRequired": ["KHR_draco_mesh_compression"]}), "draco"),
        ("a.glb", BRICK.export(file_type="glb")[:-40], "cannot read"),
    ],
    ids=range(11),
)
def test_a_bad_mesh_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(DspdhError, match=cause):
        read(tmp_path, name, content)


def test_what_is_ignored_in_an_stl_is_mentioned(tmp_path):
    warnings = []
    assert len(read(tmp_path, "a.stl", BINARY + bytes(512), warnings)) == 12
    assert len(read(tmp_path, "a.stl", ASCII[: ASCII.index("endsolid")], warnings)) == 12
    assert len(read(tmp_path, "a.stl", ASCII + ASCII)) == 24
    assert "512 bytes after" in warnings[0] and "endsolid" in warnings[1]


def test_an_obj_with_relative_indices_and_a_concave_face(tmp_path):
    corner = "v 2 1 Z\nv 1 1 Z\nv 1 2 Z\nv 0 2 Z\nv 0 0 Z\nv 2 0 Z 1 0 0\nf -6//1 -5//1 -4//1 \\\n-3//1 -2//1 -1//1\n"
    triangles = read(
        tmp_path, "a.obj", f"mtllib gone.mtl\no a\n{corner.replace('Z', '0')}o b\n{corner.replace('Z', '1')}"
    )
    assert area(triangles) == pytest.approx(6) and triangles[..., 2].mean() == 0.5


@pytest.mark.parametrize(
    "faces",
    [
        f'<triangles count="4" material="paint">{INPUT}<p>1 2 3 1 3 4 1 4 5 1 5 0</p></triangles>',
        f'<polylist count="1">{INPUT}<vcount>6</vcount><p>0 1 2 3 4 5</p></polylist>'
        f'<lines count="1">{INPUT}<p>0 1</p></lines>',
        f'<polygons count="2">{INPUT}<p>1 2 3 4</p><p>4 5 0 1</p></polygons>',
        f'<trifans count="1">{INPUT}<p>1 2 3 4 5 0</p></trifans>',
        f'<tristrips count="1">{INPUT}<p>2 3 1 4 0 5</p></tristrips>',
    ],
    ids=range(5),
)
def test_collada_keeps_its_unit_and_instances_but_not_its_up_axis(tmp_path, faces):
    triangles = read(tmp_path, "a.DAE", DAE.replace("FACES", faces))
    assert area(triangles) == pytest.approx(6)
    np.testing.assert_allclose([triangles.min((0, 1)), triangles.max((0, 1))], [(-2, 0, 0), (2, 2, 0.5)], atol=1e-6)


def test_a_gltf_root_node_that_rviz_places_otherwise_is_mentioned(tmp_path):
    files = trimesh.Scene(BRICK).export(file_type="gltf", embed_buffers=True)
    warnings = []
    header = json.loads(files["model.gltf"])
    header.update(scenes=[{"nodes": [0]}], nodes=[{"mesh": 0, "translation": [0, 1, 0]}])
    triangles = read(tmp_path, "a.gltf", json.dumps(header), warnings)
    np.testing.assert_allclose(triangles, BRICK.triangles + np.array([0, 1, 0]), atol=1e-6)
    assert "root node" in warnings[0]


def test_gltf_instances_and_buffers(tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(BRICK, geom_name="brick")
    scene.graph.update("copy", geometry="brick", matrix=np.diag([-2.0, 1, 1, 1]))
    for name, content in scene.export(file_type="gltf").items():
        (tmp_path / name).write_bytes(content)
    triangles = read_triangles(tmp_path / "model.gltf", pytest.fail)
    assert len(triangles) == 24 and triangles[..., 0].min() == pytest.approx(-0.4)
    assert set(files_of(tmp_path / "model.gltf")) == set(tmp_path.iterdir())

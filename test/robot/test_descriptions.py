"""Descriptions that RViz or Gazebo draws are read as the same robot, or refused with the cause."""

import numpy as np
import pytest
import trimesh

from dspdh_ros import DspdhError
from dspdh_ros.geometry import apply, rigid
from dspdh_ros.robot.arm import find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.expand import plain_urdf
from dspdh_ros.robot.importer import import_robot
from dspdh_ros.robot.robot_file import read_robot_file
from dspdh_ros.robot.shapes import link_meshes
from dspdh_ros.simulation.motion import Motion

LENGTHS = (0.12, 0.14, 0.4, 0.15, 0.2, 0.08, 0.05)
AXES = ("0 0 1", "0 1 0", "0 1 0", "0 0 1", "0 1 0", "0 0 1")
BOUNDS = [np.array([(-0.03, -0.04, 0), (0.05, 0.04, length)]) for length in LENGTHS]
LIMIT = '<limit lower="-2" upper="2"/>'
Y_UP = rigid((-np.pi / 2, 0, 0))


def joint(name, parent, child, kind="fixed", inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def link(name, geometry, tag="visual", xyz="0 0 0"):
    return f'<link name="{name}"><{tag}><origin xyz="{xyz}"/><geometry>{geometry}</geometry></{tag}></link>'


def describe(folder, uri="parts/l{}.stl", extra="", inside=None, turn=None):
    """Write a six-axis arm of bricks, l0 to l6. `inside` replaces the limits of the joints with those numbers."""
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    suffix, text = uri.rpartition(".")[2].lower(), ""
    for n, bounds in enumerate(BOUNDS):
        trimesh.creation.box(bounds=bounds).apply_transform(np.eye(4) if turn is None else turn).export(
            folder / f"parts/l{n}.{suffix}"
        )
        text += link(f"l{n}", f'<mesh filename="{uri.format(n)}"/>')
    for n, axis in enumerate(AXES, 1):
        place = f'<origin xyz="0 0 {LENGTHS[n - 1]}"/><axis xyz="{axis}"/>'
        text += joint(f"j{n}", f"l{n - 1}", f"l{n}", "revolute", place + (inside or {}).get(n, LIMIT))
    (folder / "arm.urdf").write_text(f'<robot name="bricks">{text}{extra}</robot>')
    return folder / "arm.urdf"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def read(path):
    """The bounds of each link that has a shape, and the warnings."""
    urdf = read_robot_file(path).urdf
    warnings = list(urdf.warnings)
    pieces = zip(urdf.kinematics.links, link_meshes(urdf, warnings.append), strict=True)
    return {name: [v.min(0), v.max(0)] for name, (v, _) in pieces if len(v)}, " ".join(warnings)


def assert_is_the_arm(path, warning=""):
    bounds, warnings = read(path)
    np.testing.assert_allclose(list(bounds.values()), BOUNDS, atol=1e-6)
    assert warning in warnings and bool(warning) == bool(warnings)


@pytest.mark.parametrize(
    "uri",
    [
        "package://my arm/parts/l{}.stl",
        "package://my%20arm//parts/l{}.stl",
        "package:///parts/l{}.stl",
        "package:///my arm/parts/l{}.stl",
        "package://parts/l{}.stl",
        "model://my arm/parts/l{}.stl",
        "file://FOLDER/my%20arm/parts/l{}.stl",
        "file://localhostFOLDER/my arm/parts/l{}.stl",
        "file:FOLDER/my arm/parts/l{}.stl",
        "file://$(find parts)/l{}.stl",
        "file://parts/l{}.stl",
        ".\\parts\\l{}.stl",
        "package://my arm\\Parts\\L{}.STL",
        "my arm/parts/l{}.stl",
    ],
)
def test_mesh_uris(tmp_path, uri):
    assert_is_the_arm(describe(tmp_path / "my arm", uri.replace("FOLDER", str(tmp_path))))


@pytest.mark.parametrize("variable", ["GZ_SIM_RESOURCE_PATH", "GAZEBO_MODEL_PATH", "ROS_PACKAGE_PATH"])
def test_a_model_on_a_search_path(tmp_path, monkeypatch, variable):
    path = describe(tmp_path / "models/bricks", "model://bricks/parts/l{}.stl").rename(tmp_path / "arm.urdf")
    monkeypatch.setenv(variable, str(tmp_path / "models"))
    assert_is_the_arm(path)


def test_a_package_in_another_repository_of_an_unbuilt_workspace(tmp_path):
    path = describe(tmp_path / "src/maker/description", "package://bricks/parts/l{}.stl")
    path.with_name("package.xml").write_text("<package><name> bricks </name></package>")
    (tmp_path / "src/cell").mkdir()
    assert_is_the_arm(path.rename(tmp_path / "src/cell/arm.urdf"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_of_a_description_and_of_what_it_includes(tmp_path, encoding):
    path = describe(tmp_path)
    start = '\r\n<?xml version="1.0" encoding="utf-8"?>\r\n<!-- 90° -- für -->\r\n'
    path.write_bytes((start + path.read_text()).encode(encoding))
    top = '<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:include filename="arm.urdf"/></robot>'
    (tmp_path / "top.xacro").write_bytes((start + top).encode(encoding))
    assert_is_the_arm(path)
    assert_is_the_arm(tmp_path / "top.xacro")


def test_gltf_is_turned_from_y_up_unless_that_takes_the_links_off_their_joints(tmp_path):
    assert_is_the_arm(describe(tmp_path, "parts/l{}.glb", turn=Y_UP))
    assert_is_the_arm(describe(tmp_path, "parts/l{}.glb"), "not turned")


def test_scale_applies_after_the_turn_and_may_mirror(tmp_path):
    path = describe(tmp_path, "parts/l{}.glb", turn=Y_UP @ np.diag([-1000, 10, 1, 1]))
    assert_is_the_arm(edit(path, '.glb"', '.glb" scale="-0.001 0.1 1"'))
    assert trimesh.Trimesh(*link_meshes(read_robot_file(path).urdf, pytest.fail)[0]).volume > 0


def test_geometry_is_chosen_link_by_link(tmp_path):
    ball, fence = '<sphere radius="0.06"/>', '<box size="4 4 0.01"/>'
    extra = link("tool", ball, "collision", "0 0 0.11") + joint("t", "l6", "tool")
    extra += link("padding", ball, "collision", "0 0 0.2") + joint("p", "l2", "padding")
    extra += link("floor", fence, "collision", "0 0 -0.1") + joint("f", "l0", "floor")
    path = describe(tmp_path, extra=extra)
    mesh = '<mesh filename="parts/l3.stl"/>'
    edit(path, link("l3", mesh), link("l3", mesh, "collision"))
    bounds, warnings = read(
        edit(path, '"l1"><visual>', f'"l1"><collision><geometry>{fence}</geometry></collision><visual>')
    )
    np.testing.assert_allclose(list(bounds.values())[:7], BOUNDS, atol=1e-6)
    assert list(bounds)[7:] == ["tool"] and "link floor" in warnings


def test_capsules_quaternions_and_placeholders(tmp_path):
    extra = link("tool", '<capsule radius="0.02" length="0.1"/>') + joint("t", "l6", "tool")
    extra += link("frame", '<sphere radius="0"/>') + joint("f", "l6", "frame")
    path = describe(tmp_path, extra=extra.replace('xyz="0 0 0"', 'quat_xyzw="0 0.707107 0 0.707107"'))
    bounds, _ = read(path)
    np.testing.assert_allclose(bounds["tool"], [(-0.07, -0.02, -0.02), (0.07, 0.02, 0.02)], atol=1e-3)
    assert "frame" not in bounds


@pytest.mark.parametrize("content", [b"", b"solid".ljust(80), bytes(84), b"solid a\nendsolid a\n"], ids=len)
def test_an_empty_mesh_leaves_its_link_without_a_shape(tmp_path, content):
    (tmp_path / "tcp.stl").write_bytes(content)
    extra = link("tcp", '<mesh filename="tcp.stl"/>') + joint("t", "l6", "tcp")
    assert_is_the_arm(describe(tmp_path, extra=extra), "link tcp")


def test_warnings_and_up_survive_the_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    extra = link("world", '<box size="1 1 0.1"/>') + joint("w", "world", "l0", inside='<origin rpy="3.14159265 0 0"/>')
    path = describe(tmp_path, extra=extra)
    assert load_robot(path).up == load_robot(path).up == (0, 0, -1)
    assert caplog.text.count("left out: world") == 2


@pytest.mark.parametrize(
    "extra",
    [
        '<link name="world"/>' + joint("w", "world", "l0", "floating", '<axis xyz="0 0 0"/>'),
        '<link name="map"/><link name="odom"/>' + joint("m", "map", "odom") + joint("o", "odom", "l0", "planar"),
        '<link name="world"/><link name="ball"/>' + joint("w", "world", "l0") + joint("b", "l0", "ball", "floating"),
    ],
    ids=["floating", "planar", "loose object"],
)
def test_a_floating_or_planar_root_is_dropped(tmp_path, extra):
    urdf = read_robot_file(describe(tmp_path, extra=extra)).urdf
    assert urdf.kinematics.links == [f"l{n}" for n in range(7)] and urdf.up == (0, 0, 1)


def under_a_turned_frame(folder):
    """The arm stands upright in the world, but its root link has y up and lies 2 m away."""
    extra = '<link name="world"/><link name="cad"/>'
    extra += joint("w", "world", "cad", inside='<origin xyz="5 0 1" rpy="1.5707963 0 0"/>')
    return describe(folder, extra=extra + joint("c", "cad", "l0", inside='<origin xyz="2 0 0" rpy="-1.5707963 0 0"/>'))


def test_a_turned_mount_keeps_its_frames_and_stands_upright(tmp_path):
    robot = import_robot(under_a_turned_frame(tmp_path))
    assert robot.kinematics.links[0] == "cad" and robot.names[0] == "l0"
    assert robot.up == find_arm(robot.kinematics, robot.surface).axis == (0, 1, 0)
    motion, rng = Motion(robot), np.random.default_rng(0)
    np.testing.assert_allclose(motion.link_poses(np.zeros(6))[-1, :3, 3], (2, 0, sum(LENGTHS[:6])), atol=1e-6)
    tools = np.array([motion.link_poses(motion.working_pose(rng))[-1] for _ in range(20)])
    assert tools[:, 2, 3].min() > 0 and np.median(tools[:, 2, 2]) < -0.3  # above the table, and pointing down


def test_mimic_joints_in_the_main_chain_get_keypoints_but_a_linkages_rod_does_not(tmp_path):
    follow = '<limit/><mimic joint="j{}" multiplier="-0.8" offset="0.1"/>'
    rod = link("rod", '<box size="0.01 0.01 0.4"/>', xyz="0 0 0.2")
    rod += joint("r", "l1", "rod", "continuous", '<origin xyz="-0.1 0 0.14"/><axis xyz="0 1 0"/><mimic joint="j2"/>')
    plain = import_robot(describe(tmp_path))
    robot = import_robot(
        describe(tmp_path, extra=rod, inside={3: follow.format(2), 5: follow.format(3), 6: follow.format(5)})
    )
    assert robot.kinematics.variables == ["j1", "j2", "j4"] and robot.names == plain.names
    assert find_arm(robot.kinematics, robot.surface).keypoints == find_arm(plain.kinematics, plain.surface).keypoints
    np.testing.assert_allclose(
        apply(robot.kinematics.forward(np.array([0.0, 1, 0]))[6], np.ones(3)),
        apply(plain.kinematics.forward(np.array([0, 1, -0.7, 0, 0.66, -0.428]))[6], np.ones(3)),
    )


@pytest.mark.parametrize(
    ("limit", "warning"), [('<limit lower="-170" upper="170"/>', "degrees"), ('<limit lower="1" upper="1"/>', "never")]
)
def test_doubtful_limits_are_mentioned(tmp_path, limit, warning):
    assert_is_the_arm(describe(tmp_path, inside={4: limit}), warning)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (LIMIT, '<limit effort="1"/>', "limits of 0 to 0.*: j1, j2, j3, j4, j5, j6"),
        (LIMIT, '<limit lower="2" upper="-2"/>', "j1 has limits of 2 to -2"),
        (LIMIT, "", "j1 is revolute, so it needs"),
        ('"j3" type="revolute"', '"j3" type="planar"', "j3 is planar"),
        ('"j3"', '"j2"', "more than one joint is named 'j2'"),
        ('<parent link="l2"/>', '<parent link="l5"/>', "loop: j3, j4, j5"),
        ('xyz="0 0 0.4"', 'xyz="0 0,4"', "write decimals with a point"),
        ("parts/l2.stl", "https://example.invalid/l2.stl", "https:// is not read"),
        ('.stl"', '.stl" scale="0.001"', "needs no scale"),
        ('l2.stl"', 'l2.stl" scale="1000"', "largest link is l2"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, cause):
    with pytest.raises(DspdhError, match=cause):
        import_robot(edit(describe(tmp_path), old, new))


def with_xacro(path, macros):
    return edit(path, '<robot name="bricks">', f'<robot xmlns:xacro="http://www.ros.org/wiki/xacro">{macros}')


@pytest.mark.parametrize(
    "probe",
    [
        '<link name="$(env PRIVATE)"/>' * 2,
        joint("t", "l6", "${xacro.load_yaml('FOLDER/private.yaml')['key']}"),
        '<xacro:include xmlns:xacro="http://www.ros.org/wiki/xacro" filename="FOLDER/private.xml"/>',
        '<xa<!---->cro:include xmlns:xacro="http://www.ros.org/wiki/xacro" filename="FOLDER/private.xml"/>',
    ],
    ids=["variable", "expression", "include", "split tag"],
)
def test_text_from_the_network_reads_neither_files_nor_the_environment(tmp_path, monkeypatch, probe):
    monkeypatch.setenv("PRIVATE", "hush")
    (tmp_path / "private.yaml").write_text("key: hush")
    (tmp_path / "private.xml").write_text(f"<robot>{joint('t', 'l6', 'hush')}</robot>")
    path = describe(tmp_path, extra=probe.replace("FOLDER", str(tmp_path)))
    with pytest.raises(DspdhError, match="hush"):
        read_robot_file(path)
    with pytest.raises(DspdhError) as refusal:
        read_robot_file(plain_urdf(path.read_text()))
    assert "hush" not in str(refusal.value)


def test_text_may_name_a_package_and_have_loose_comments(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path))
    text = describe(tmp_path / "bricks", "file://$(find bricks)/parts/l{}.stl").read_text()
    assert_is_the_arm(plain_urdf(f'<?xml version="1.0"?><!-- a -- b <xacro:old/> -->{text}'))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("macros", "cause"),
    [
        ('<link name="${7**7**77}"/>', "still expanding after 8 s"),
        ("<link name=\"${'a' * 10**10}\"/>", "without end"),
        ('<xacro:macro name="again"><xacro:again/></xacro:macro><xacro:again/>', "without end"),
        ('<xacro:include filename="arm.urdf"/>', "without end|[Rr]ecursive|[Cc]ircular"),
        ('<xacro:include filename="/dev/zero"/>', "no regular file"),
        ("".join(f'<link name="n{n}"/>' for n in range(1000)), "1007 links"),
    ],
    ids=["time", "memory", "macro", "include", "device", "links"],
)
def test_a_xacro_without_end_is_refused(tmp_path, macros, cause):
    with pytest.raises(DspdhError, match=cause):
        read_robot_file(with_xacro(describe(tmp_path), macros))

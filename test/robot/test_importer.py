import numpy as np
import pytest
import trimesh
from support import write_arm

from dspdh_ros import DspdhError
from dspdh_ros.robot.importer import import_robot
from dspdh_ros.simulation.motion import Motion


def hand_size(robot):
    return np.ptp(robot.surface.pieces()[robot.kinematics.link("hand")][0], axis=0)


def test_keypoints_bones_and_helpers_come_from_the_tree(tmp_path):
    robot = import_robot(write_arm(tmp_path))
    assert robot.names == ("foot", "upper", "lower", "hand")  # no world, no twin of the foot, no fingers
    assert robot.bones == (("foot", "upper"), ("upper", "lower"), ("lower", "hand"))
    (helper,) = robot.keypoints[4:]
    assert helper.helper and helper.link == "hand" and helper.offset[0] > 0.15


def test_continuous_prismatic_and_mimic_joints(tmp_path):
    kinematics = import_robot(write_arm(tmp_path)).kinematics
    assert kinematics.variables == ["pan", "lift", "bend", "roll", "grip"]
    poses = kinematics.forward(np.array([np.pi / 2, np.pi / 2, 0, 0, 0.03]))
    np.testing.assert_allclose(
        poses[[kinematics.link("left"), kinematics.link("right")], :3, 3],
        [[-0.03, 0.9, 0.4], [0.04, 0.9, 0.4]],
        atol=1e-9,
    )


@pytest.mark.parametrize("suffix", ["stl", "dae", "obj"])
@pytest.mark.slow
def test_meshes_are_found_in_their_package_and_scaled(tmp_path, suffix):
    (tmp_path / "checkout/meshes").mkdir(parents=True)
    (tmp_path / "checkout/package.xml").write_text("<package><name>arm_description</name></package>")
    trimesh.creation.box((300, 60, 60)).export(tmp_path / f"checkout/meshes/hand.{suffix}")
    mesh = f'<mesh filename="package://arm_description/meshes/hand.{suffix}" scale="0.001 0.001 0.001"/>'
    np.testing.assert_allclose(
        hand_size(import_robot(write_arm(tmp_path / "checkout/urdf", mesh))), (0.3, 0.06, 0.06), atol=1e-6
    )


@pytest.mark.parametrize("sourced", [False, True])
def test_a_built_workspace_gives_another_packages_share_folder_and_not_its_prefix(tmp_path, monkeypatch, sourced):
    arm, cell = (tmp_path / f"install/{name}/share/{name}" for name in ("arm_description", "cell_description"))
    write_arm(arm / "urdf", '<mesh filename="package://arm_description/hand.stl"/>')
    trimesh.creation.box((0.3, 0.06, 0.06)).export(arm / "hand.stl")
    cell.mkdir(parents=True)
    (cell / "cell.xacro").write_text(
        '<robot name="cell" xmlns:xacro="http://www.ros.org/wiki/xacro">'
        '<xacro:include filename="$(find arm_description)/urdf/arm.urdf.xacro"/></robot>'
    )
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(arm.parents[1]) if sourced else "")
    np.testing.assert_allclose(hand_size(import_robot(cell / "cell.xacro")), (0.3, 0.06, 0.06), atol=1e-6)


@pytest.mark.slow
def test_a_workcell_with_gazebo_tags_gives_just_the_robot(tmp_path):
    path = write_arm(tmp_path)
    extras = """<link name="bench"/><joint name="b" type="fixed"><parent link="world"/><child link="bench"/></joint>
        <gazebo><plugin><parameters>$(find not_installed)/control.yaml</parameters></plugin></gazebo></robot>"""
    path.write_text(path.read_text().replace("</robot>", extras))
    assert import_robot(path).kinematics.links[:2] == ["foot", "post"]


@pytest.mark.slow
def test_a_long_last_link_gets_a_tip_and_a_hanging_robot_works_above_its_table(tmp_path):
    path = write_arm(tmp_path, '<box size="1.4 0.06 0.06"/>')
    assert import_robot(path).bones[-1] == ("hand", "hand_tip")
    path.write_text(path.read_text().replace('<child link="post"/>', '<child link="post"/><origin rpy="3.14 0 0"/>'))
    motion = Motion(import_robot(path))
    rng = np.random.default_rng(0)
    assert motion.table < -0.8 and np.mean([motion.is_free(motion.any_pose(rng)) for _ in range(20)]) > 0.9


@pytest.mark.slow
def test_a_robot_file_overrides_the_choices_and_the_range_scales(tmp_path):
    usual = import_robot(write_arm(tmp_path))
    (tmp_path / "small.yaml").write_text(
        "urdf: arm.urdf.xacro\nxacro_arguments: {length: 0.2}\nhelpers: []\n"
        "keypoints: [foot, lower, {name: tip, link: hand, offset: [0.2, 0, 0]}]\n"
    )
    small = import_robot(tmp_path / "small.yaml")
    assert small.name == "small" and [keypoint.name for keypoint in small.keypoints] == ["foot", "lower", "tip"]
    assert small.camera_distance[1] < 0.75 * usual.camera_distance[1]


@pytest.mark.parametrize(
    ("hand", "config", "cause"),
    [
        ('<mesh filename="gone.stl"/>', "", "link hand: the mesh gone.stl is missing"),
        ('<mesh filename="package://nowhere/a.stl"/>', "", "package://nowhere/a.stl"),
        ('<box size="300 60 60"/>', "", "millimetres"),
        ('<box size="0.3 wide"/>', "", "link hand: the size of <box> must be 3 number"),
        ('<xacro:include filename="$(find nowhere)/a.xacro"/>', "", "package nowhere not found"),
        ("<box", "", "cannot read"),
        ('<sphere radius="0.1"/>', "keypoints: [foot, elbow, hand]", "unknown link 'elbow'"),
        ('<sphere radius="0.1"/>', "keypoint: [foot]", "unknown key 'keypoint'"),
        ('<sphere radius="0.1"/>', "camera_distance: 2", "camera_distance"),
    ],
)
def test_a_fault_is_named(tmp_path, hand, config, cause):
    write_arm(tmp_path, hand)
    (tmp_path / "arm.yaml").write_text(f"urdf: arm.urdf.xacro\n{config}\n")
    with pytest.raises(DspdhError, match=cause):
        import_robot(tmp_path / "arm.yaml")


@pytest.mark.slow
def test_baxter_has_the_papers_joints_and_bones(baxter):
    arm = ["upper_shoulder", "lower_shoulder", "upper_elbow", "lower_elbow", "upper_forearm", "lower_forearm", "wrist"]
    assert baxter.names == ("head", *(f"{side}_{link}" for side in ("right", "left") for link in arm), "base")
    assert len(baxter.bones) == 15 and ("base", "left_upper_shoulder") in baxter.bones
    assert import_robot("baxter").keypoints == baxter.keypoints


def test_a_xacro_that_needs_an_argument_says_how_to_give_it(tmp_path):
    path = write_arm(tmp_path, '<box size="$(arg palm) 0.06 0.06"/>')
    with pytest.raises(DspdhError, match=r"xacro_arguments: \{NAME: VALUE\}.*arguments are length, palm"):
        import_robot(path)
    (tmp_path / "robot.yaml").write_text(f"urdf: {path}\nxacro_arguments: {{palm: 0.25}}\n")
    assert hand_size(import_robot(tmp_path / "robot.yaml"))[0] == pytest.approx(0.25)

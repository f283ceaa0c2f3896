"""Calibrations and base frames that are given between other frames than the root link and the optical one."""

import json
import re
import shlex

import numpy as np
import pytest
import yaml
from support import BUILD, csv_points, dspdh, read_csv

from dspdh_ros import Cell, DspdhError, Estimator
from dspdh_ros.calibration.description import describe_in_tf
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.camera_mounts import fixed_pose, root_from_camera
from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.geometry import BODY_FROM_OPTICAL, from_quaternion, quaternions, rigid
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.messages import Outputs
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.recordings.cell_recording import CellRecording
from dspdh_ros.recordings.recording import ReadOptions
from dspdh_ros.recordings.replay import Replay
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.robot_state import Identity, RobotState
from dspdh_ros.simulation.simulator import Simulator

START = 1_700_000_000 * 10**9
HALF_TURN, STAND = rigid((0, 0, np.pi)), rigid((0, 0, 0.4), (1, 2, 0.7))
ROOT_FROM_CAMERA = rigid((1.2, -0.8, 0.5), (1.5, -1, 0.8))
COLOUR = BODY_FROM_OPTICAL @ rigid((0, 0.01, 0), (0.05, 0, 0))
CAMERA_TREE = [("camera_link", "depth_optical", BODY_FROM_OPTICAL), ("camera_link", "colour_optical", COLOUR)]
ANGLES = np.array([0.4, -1.0, 0.8, 0.3, -0.5, 0.2])


@pytest.fixture(scope="module")
def ur5():
    return load_robot("ur5")


def tf(edges, stamp=0):
    parents, children, poses = zip(*edges, strict=True)
    return BUILD.transforms(stamp, parents, children, np.array(poses))


def ur_tree(robot, prefix=""):
    return [(prefix + j.parent, prefix + j.child, np.array(j.parent_from_child)) for j in robot.kinematics.joints]


def state_of(robot, edges, **identity):
    state = RobotState.without_messages(robot.kinematics, Identity(**identity))
    state.timeline.add_transforms(tf(edges), 0, static=True)
    return state


def printed(text):
    """The parent, the child and the transform of the static_transform_publisher command."""
    values = shlex.split(next(line for line in text.splitlines() if line.startswith("ros2 run")))[5::2]
    numbers = np.array(values[:7], float)
    return *values[7:], from_quaternion(numbers[3:], numbers[:3])


@pytest.mark.parametrize(
    ("base_frame", "prefix", "more", "base_from_root"),
    [
        ("base", None, [], HALF_TURN),
        ("base", "", [], HALF_TURN),
        ("/left_base", "left_", [], HALF_TURN),
        ("left/base_link", "left/", [], np.eye(4)),
        ("world", "", [("world", "base_link", STAND), ("base_link", "camera_link", np.eye(4))], STAND),
        ("table", "arm_", [("map", "table", HALF_TURN), ("map", "arm_base_link", HALF_TURN @ STAND)], STAND),
        ("base_link", "arm_", [("base_link", "arm_base_link", STAND)], STAND),
        ("renamed", None, [("map", "renamed", STAND)], np.eye(4)),
    ],
)
def test_a_result_is_given_in_the_base_frame(ur5, base_frame, prefix, more, base_from_root):
    tree = [] if prefix is None else ur_tree(ur5, prefix)
    twin = ur_tree(ur5, "right_") if "left" in base_frame else []
    state = state_of(ur5, [*CAMERA_TREE, *tree, *twin, *more], base_frame=base_frame)
    assert not state.wrong_name
    parent, child, pose = printed(describe_in_tf(Calibration(ROOT_FROM_CAMERA), state, Origin(0, "depth_optical")))
    assert (parent, child) == (base_frame.lstrip("/"), "camera_link")
    np.testing.assert_allclose(pose @ BODY_FROM_OPTICAL, base_from_root @ ROOT_FROM_CAMERA, atol=1e-5)

    state.timeline.add_transforms(tf([(parent, child, pose)]), 0, static=True)
    np.testing.assert_allclose(
        state.camera_from([0], Origin(0, "depth_optical"), 0)[0] @ ROOT_FROM_CAMERA, np.eye(4), atol=1e-5
    )


@pytest.mark.parametrize(
    ("base_frame", "prefixes", "cause"),
    [
        ("tool0", [""], "moves with the robot's joints"),
        ("flange_camera", [""], "moves with the robot's joints"),
        ("island", [""], "not joined to the robot's root link base_link"),
        ("island", ["a_", "b_"], "choose with prefix: a_, b_"),
        ("island", [], "not joined"),
    ],
)
def test_a_base_frame_that_cannot_be_placed_is_refused(ur5, base_frame, prefixes, cause):
    edges = [("sea", "island", STAND), ("tool0", "flange_camera", STAND)]
    edges += [edge for prefix in prefixes for edge in ur_tree(ur5, prefix)]
    assert cause in state_of(ur5, edges, base_frame=base_frame, renamed_root=bool(prefixes)).wrong_name


def test_the_cameras_fixed_frames_may_be_on_tf_and_end_before_the_last_image(ur5):
    state = state_of(ur5, ur_tree(ur5))
    state.timeline.add_transforms(tf([*CAMERA_TREE, ("odom", "camera_link", STAND)], START), 0, static=False)
    text = describe_in_tf(Calibration(ROOT_FROM_CAMERA), state, Origin(START + 10**8, "depth_optical"))
    assert printed(text)[1] == "camera_link" and "odom -> camera_link" in text


def test_a_file_names_the_descriptions_link_even_if_tf_has_another_of_that_name(ur5):
    state = state_of(ur5, [("base_link", "arm_base_link", STAND), *ur_tree(ur5, "arm_")])
    for name, turn in (("base_link", np.eye(4)), ("base", HALF_TURN), ("root_of_another_urdf", np.eye(4))):
        found = root_from_camera(Calibration(ROOT_FROM_CAMERA, name), state, Origin(0))
        np.testing.assert_allclose(found, turn @ ROOT_FROM_CAMERA, atol=1e-6)


@pytest.mark.parametrize("own", ["seen/", "mine/", "copy_"])
def test_frames_that_come_from_the_estimate_are_not_the_robots(ur5, own):
    sources = {"seen/": [], "mine/": [("camera", "mine/base_link/origin", STAND)]}
    edges = sources.get(own, [("dspdh/base_link", "copy_base_link", STAND)])
    assert state_of(ur5, [*edges, *ur_tree(ur5, own)]).base_frame == "base_link"


def write_hand_eye(path, version, in_hand, parent, tracking, pose):
    translation, rotation = pose[:3, 3].tolist(), quaternions(pose).tolist()
    parameters = {"robot_base_frame": "unused", "robot_effector_frame": "unused", "tracking_base_frame": tracking}
    parameters["robot_effector_frame" if in_hand else "robot_base_frame"] = parent
    if version == 2:
        parameters["calibration_type"] = "eye_in_hand" if in_hand else "eye_on_base"
        parts = {"translation": zip("xyz", translation, strict=True), "rotation": zip("xyzw", rotation, strict=True)}
        content = {"parameters": parameters, "transform": {key: dict(part) for key, part in parts.items()}}
    else:
        parameters["eye_on_hand"] = in_hand
        content = {"parameters": parameters} if version == 1 else parameters
        keys = ("x", "y", "z", "qx", "qy", "qz", "qw")
        content["transformation"] = dict(zip(keys, translation + rotation, strict=True))
    path.write_text(yaml.safe_dump(content))
    return path


def record(path, static, moving=(), names=(), shots=None, camera=None):
    """`shots` are depth images with their joint positions."""
    with BagWriter(path) as bag:
        if static:
            bag.write("/tf_static", START, tf(static))
        for number, (depth, positions) in enumerate(shots or [(np.ones((4, 4), np.uint16), ANGLES)]):
            stamp = START + number * 10**8
            header = BUILD.header(stamp, "depth_optical")
            if moving:
                bag.write("/tf", stamp, tf(moving, stamp))
            if names:
                bag.write("/joint_states", stamp, BUILD.joint_state(stamp, names, positions))
            bag.write("/camera_info", stamp, BUILD.camera_info(header, camera or Camera(4, 4, 5, 5, 2, 2)))
            bag.write("/depth", stamp, BUILD.image(header, depth))
    return path


def pose_in(bag, robot, calibration):
    file = CellFile((CameraEntry(calibration=str(calibration)),), (RobotEntry(),))
    with CellRecording(bag, file, ReadOptions()) as recording:
        (item,) = recording.items([robot], joints_only=True)
    return np.linalg.inv(item.calibrated_base)


@pytest.mark.parametrize("version", [0, 1, 2])
@pytest.mark.parametrize("parent", ["base_link", "base", "world", "tool0", "tcp"])
@pytest.mark.parametrize("tracking", ["depth_optical", "colour_optical", "camera_link"])
def test_easy_handeye_files_give_the_depth_cameras_pose(ur5, tmp_path, version, parent, tracking):
    links = dict(zip(ur5.kinematics.links, ur5.kinematics.forward(ANGLES), strict=True))
    root_from_parent = (links | {"world": np.linalg.inv(STAND), "tcp": links["tool0"] @ STAND})[parent]
    link_from_tracking = {"camera_link": np.eye(4), **{child: pose for _, child, pose in CAMERA_TREE}}[tracking]
    pose = np.linalg.solve(root_from_parent, ROOT_FROM_CAMERA) @ BODY_FROM_OPTICAL.T @ link_from_tracking
    path = write_hand_eye(tmp_path / "a.calib", version, parent in ("tool0", "tcp"), parent, tracking, pose)
    static = [("world", "base_link", STAND), ("tool0", "tcp", STAND)]
    bag = record(tmp_path / "bag", static, CAMERA_TREE, ur5.kinematics.variables)
    np.testing.assert_allclose(pose_in(bag, ur5, path), ROOT_FROM_CAMERA, atol=1e-6)
    Calibration.load(path).save(tmp_path / "saved.json")
    np.testing.assert_allclose(pose_in(bag, ur5, tmp_path / "saved.json"), ROOT_FROM_CAMERA, atol=1e-6)


def test_tf_places_a_camera_on_a_link_without_joint_states(ur5, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"link": "tool0", "link_from_camera": STAND.tolist()}))
    root_from_tool = ur5.kinematics.forward(np.zeros(6))[ur5.kinematics.link("tool0")]
    bag = record(tmp_path / "bag", [], ur_tree(ur5))
    np.testing.assert_allclose(pose_in(bag, ur5, tmp_path / "a.json"), root_from_tool @ STAND, atol=1e-6)


@pytest.mark.parametrize(
    ("in_hand", "parent", "tracking", "cause"),
    [
        (False, "world", "depth_optical", "given in world, which TF does not join to link_base"),
        (False, "link3", "depth_optical", "link3 moves with"),
        (False, "link_base", "colour_optical", "no TF from there to the depth image's frame depth_optical"),
        (True, "hand", "depth_optical", "none of the model's links"),
        (True, "link7", "depth_optical", "no pose of the link that carries the camera.*no joint states"),
    ],
)
def test_a_hand_eye_file_that_cannot_be_placed_is_refused(tmp_path, capsys, in_hand, parent, tracking, cause):
    path = write_hand_eye(tmp_path / "a.calib", 2, in_hand, parent, tracking, STAND)
    assert dspdh("run", record(tmp_path / "bag", []), "--model", "xarm7", "--calibration", path) == 2
    assert re.search(cause, capsys.readouterr().err)


def test_the_api_takes_a_hand_eye_file_that_needs_no_tf(tmp_path, ur5):
    path = write_hand_eye(tmp_path / "a.calib", 1, False, "base", "depth_optical", HALF_TURN @ ROOT_FROM_CAMERA)
    np.testing.assert_allclose(Estimator("ur5", calibration=str(path)).base_from_camera, ROOT_FROM_CAMERA, atol=1e-6)
    np.testing.assert_allclose(
        Cell({}, model="ur5", calibration=str(path)).calibrations[0], ROOT_FROM_CAMERA, atol=1e-6
    )
    for in_hand, tracking, cause in ((True, "depth_optical", "changes with"), (False, "camera_link", "no TF from")):
        with pytest.raises(DspdhError, match=cause):
            fixed_pose(Calibration.load(write_hand_eye(path, 2, in_hand, "base", tracking, STAND)), ur5.kinematics)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("eye_on_base", "eye_to_hand", "must be eye_in_hand or eye_on_base"),
        ("w: 1.0", "w: 0.0", "quaternion of length 1"),
        ("y: 2.0", "y: 2000", "millimetres"),
        ("y: 2.0", "y:", "translation: y must hold a number"),
        ("depth_optical", "", "does not name its tracking_base_frame"),
    ],
)
def test_a_damaged_hand_eye_file_is_refused(tmp_path, old, new, cause):
    path = write_hand_eye(tmp_path / "a.calib", 2, False, "base", "depth_optical", rigid(translation=(1, 2, 3)))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DspdhError, match=cause):
        Calibration.load(path)


@pytest.mark.slow
def test_calibrating_in_another_frame_with_another_makes_joint_names(tmp_path, capsys):
    robot = load_robot("panda")
    simulator = Simulator(robot, seed=2, fps=2)
    moments = list(simulator.film("moving", 6))
    names = [name.replace("panda_", "fer_") for name in robot.kinematics.variables]
    shots = [(moment.depth, moment.scene.positions) for moment in moments]
    bag = record(tmp_path / "bag", [("world", "fer_link0", STAND)], (), names, shots, simulator.camera)
    file, options = tmp_path / "camera.json", ("--model", "panda", "--prefix", "fer_")
    assert dspdh("calibrate", bag, "--model", "panda") == 2
    assert "fer_ in place of panda_: give that robot's own URDF" in capsys.readouterr().err
    assert dspdh("calibrate", bag, *options, "--base-frame", "table") == 2
    assert "table is not in TF" in capsys.readouterr().err

    assert dspdh("calibrate", bag, *options, "--base-frame", "world", "--json", file) == 0
    report, truth = capsys.readouterr().out, np.linalg.inv(moments[0].scene.camera_from_base)
    saved = json.loads(file.read_text())
    assert printed(report)[0] == saved["base_frame"] == "world" and "both /tf_static and /tf" in report
    for pose in (printed(report)[2], saved["base_from_camera"]):
        np.testing.assert_allclose(pose, STAND @ truth, atol=0.02)
    np.testing.assert_allclose(fixed_pose(Calibration.load(file), robot.kinematics), truth, atol=0.02)


@pytest.mark.slow
def test_a_camera_on_the_hand_follows_the_joint_states(xarm7, tmp_path):
    kinematics, link_from_camera = xarm7.kinematics, rigid(translation=(0.06, 0, 0.03))
    path = write_hand_eye(tmp_path / "a.calib", 2, True, "link_eef", "depth_optical", link_from_camera)
    angles = [np.array([0.02 * n, -0.2, 0, 0.9, 0, 1.1 - 0.02 * n, 0]) for n in range(6)]
    noise = np.random.default_rng(0).integers(1500, 1505, (6, 120, 160)).astype(np.uint16)
    shots, camera = list(zip(noise, angles, strict=True)), Camera(160, 120, 140, 140, 80, 60)
    bag = record(tmp_path / "bag", [], (), kinematics.variables, shots, camera)
    assert dspdh("run", bag, "--model", "xarm7", "--encoders", "--calibration", path, "--csv", tmp_path / "a.csv") == 0
    camera_from_base = np.linalg.inv(kinematics.forward(angles[-1])[kinematics.link("link_eef")] @ link_from_camera)
    truth = xarm7.locate(kinematics.forward(angles[-1], camera_from_base))[: len(xarm7.names)]
    np.testing.assert_allclose(csv_points(read_csv(tmp_path / "a.csv"), xarm7.names)[-1], truth, atol=0.01)


def test_a_cell_of_x_forward_cameras_is_placed_by_a_hand_eye_file_and_one_of_its_own(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for number, name in enumerate("abab"):
            header = BUILD.header(stamp := START + number * 10**7, f"{name}/link/sensor")
            bag.write(f"/{name}/camera_info", stamp, BUILD.camera_info(header, Camera(64, 48, 55, 55, 32, 24)))
            bag.write(f"/{name}/depth", stamp, BUILD.image(header, np.full((48, 64), 3000 + number, np.uint16)))
    body = ROOT_FROM_CAMERA @ BODY_FROM_OPTICAL.T
    first = write_hand_eye(tmp_path / "a.calib", 2, False, "link_base", "a/link/sensor", body)
    Calibration(ROOT_FROM_CAMERA @ STAND).save(second := tmp_path / "b.json")
    cameras = [
        CameraEntry(name, f"/{name}/depth", calibration=str(path)) for name, path in (("a", first), ("b", second))
    ]
    with CellRecording(
        tmp_path / "bag", CellFile(tuple(cameras), (RobotEntry("arm", "xarm7"),)), ReadOptions()
    ) as recording:
        pipeline = Pipeline(Cell(recording.file))
        outputs = Outputs(BUILD, pipeline, "dspdh/", ["/tf", "~/camera_info"])
        *_, last = (dict(outputs.messages(outcome)) for outcome, _ in Replay(recording, pipeline))
    np.testing.assert_allclose(pipeline.cell.camera_poses["b"], STAND, atol=1e-6)
    parents = {edge.child_frame_id: edge.header.frame_id for edge in last["/tf"].transforms}
    assert parents[last["~/b/camera_info"].header.frame_id] == "b/link/sensor"
    assert parents["dspdh/optical_frame"] == "a/link/sensor"

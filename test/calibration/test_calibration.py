import json
import re
import shlex
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import BUILD, dspdh, read_csv, readings

from dspdh_ros import Calibrator, DspdhError
from dspdh_ros.calibration.description import conclude, describe, remarks
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.geometry import from_quaternion, rigid, rotation_between
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Timeline
from dspdh_ros.simulation.simulator import Simulator

FORMAT_1 = """{
  "format": 1,
  "base_from_camera": [[0.0, 0.0, -1.0, 2.0], [1.0, 0.0, 0.0, 0.0], [0.0, -1.0, 0.0, 0.5], [0.0, 0.0, 0.0, 1.0]],
  "base_frame": "base",
  "camera_frame": "optical",
  "frames": 90,
  "rejected_frames": 1,
  "residual_mm": 3.4,
  "position_uncertainty_mm": 4.7,
  "rotation_uncertainty_deg": 0.31
}
"""


def off(base_from_camera, scene):
    found = np.linalg.inv(base_from_camera)
    turn = rotation_between(found, scene.camera_from_base)
    return 1000 * np.linalg.norm(found[:3, 3] - scene.camera_from_base[:3, 3]), np.degrees(np.linalg.norm(turn))


@pytest.mark.parametrize("options", [[], ["--no-encoders"]])
@pytest.mark.slow
def test_baxter_is_calibrated_and_the_file_serves_run_and_eval(bag, film, tmp_path, capsys, options):
    file = tmp_path / "camera.json"
    assert dspdh("calibrate", bag, "--json", file, "--frames", 10, *options) == 0
    assert "--frame-id base --child-frame-id camera_depth_optical_frame" in capsys.readouterr().out
    result = json.loads(file.read_text())
    mm, degrees = off(np.array(result["base_from_camera"]), film[1][0].scene)
    assert mm < min(3, result["position_uncertainty_mm"]) and degrees < min(0.3, result["rotation_uncertainty_deg"])
    assert dspdh("eval", bag, "--calibration", file, "--fail-above", 0.6) == 0
    assert dspdh("run", bag, "--calibration", file, "--check-encoders", "--csv", tmp_path / "out.csv") == 0
    assert {row["warnings"] for row in read_csv(tmp_path / "out.csv")} == {""}


@pytest.mark.slow
def test_a_round_base_needs_joint_states_and_an_outstretched_arm(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=2)
    moments = list(simulator.film("moving", 90))[::15]
    upright = [
        simulator.shoot(0, replace(m.scene, positions=np.array([0, 0, 0, 2.75, 0, 0.6, 0])), simulator.sensor())
        for m in moments
    ]

    def calibrate(shots, encoders):
        calibrator = Calibrator(xarm_estimator)
        for shot in shots:
            readings = dict(zip(xarm7.kinematics.variables, shot.scene.positions, strict=True))
            calibrator.add(shot.depth, simulator.camera, readings if encoders else None)
        return calibrator.result()

    with pytest.raises(DspdhError, match="give joint states"):
        calibrate(moments, False)
    with pytest.raises(DspdhError, match="stretch the arm out"):
        calibrate(upright, True)
    mm, degrees = off(calibrate(moments, True).base_from_camera, moments[0].scene)
    assert mm < 4 and degrees < 0.6


@pytest.fixture(scope="module")
def swinging(xarm7):
    simulator = Simulator(xarm7, seed=2, fps=15)
    return simulator, list(simulator.film("moving", 60))


@pytest.mark.slow
@pytest.mark.parametrize(("joint", "degrees"), [("joint2", 4), ("joint4", -4), ("joint3", 30)])
def test_an_encoders_offset_is_named_and_spoils_nothing(xarm_estimator, swinging, joint, degrees):
    simulator, moments = swinging
    calibrator = Calibrator(xarm_estimator)
    for moment in moments[::5]:
        calibrator.add(moment.depth, simulator.camera, readings(simulator, moment, **{joint: degrees}))
    result = calibrator.result()
    mm, turn = off(result.base_from_camera, moments[0].scene)
    assert mm < min(4, result.position_uncertainty_mm) and turn < min(0.6, result.rotation_uncertainty_deg)
    assert result.encoder_offsets == {joint: pytest.approx(np.radians(-degrees), abs=0.012)}
    offset, unseen = remarks(result, simulator.robot)
    assert offset.startswith(f"{joint} is seen") and unseen.startswith("An offset of joint1 cannot be seen")


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0.0, 0.04, -0.2])
def test_a_constant_lag_of_the_encoders_is_found(xarm_estimator, swinging, lag, tmp_path):
    simulator, moments = swinging
    calibrator, stamps = Calibrator(xarm_estimator), [moment.seconds for moment in moments]
    paths = dict(
        zip(simulator.robot.kinematics.variables, np.transpose([m.scene.positions for m in moments]), strict=True)
    )
    for number, moment in enumerate(moments[4:-4]):
        late = {name: np.interp(moment.seconds - lag, stamps, path) for name, path in paths.items()}
        calibrator.add_encoders(moment.seconds, late)
        if number % 4 == 0:
            calibrator.add(moment.depth, simulator.camera, late, moment.seconds)
    result = calibrator.result()
    assert (result.encoder_lag_s or 0) == pytest.approx(lag, abs=0.008) and not result.encoder_offsets
    assert off(result.base_from_camera, moments[0].scene) < (4, 0.6)
    assert any("--time-offset" in line for line in remarks(result, simulator.robot)) == bool(lag)
    result.save(tmp_path / "camera.json")
    assert Calibration.load(tmp_path / "camera.json").encoder_lag_s == result.encoder_lag_s


def test_a_wrong_depth_scale_is_corrected_and_stated(estimator, film):
    simulator, moments = film
    calibrator = Calibrator(estimator)
    for moment in moments[::8]:
        calibrator.add(moment.depth * 0.001025, simulator.camera, readings(simulator, moment))
    result = calibrator.result()
    assert (
        result.depth_scale == pytest.approx(1 / 1.025, abs=0.003) and "too far" in remarks(result, simulator.robot)[0]
    )
    assert off(result.base_from_camera, moments[0].scene)[0] < min(8, result.position_uncertainty_mm)


@pytest.mark.slow
def test_stray_frames_are_left_out_and_a_moving_camera_is_refused(estimator, film):
    simulator, moments = film
    scene, calibrator = moments[0].scene, Calibrator(estimator)
    moved = simulator.shoot(
        0, replace(scene, camera_from_base=rigid((0, 0.02, 0)) @ scene.camera_from_base), simulator.sensor()
    )
    for depth in (moved.depth, moved.depth * 0, *(moment.depth for moment in moments[:6])):
        calibrator.add(depth, simulator.camera)
    result = calibrator.result()
    assert (result.frames, result.rejected_frames) == (6, 2) and off(result.base_from_camera, scene)[0] < 4
    assert [(frame.number, frame.reason) for frame in calibrator.left_out] == [
        (1, "frames_disagree"),
        (2, "no_readings"),
    ]
    for _ in range(4):
        calibrator.add(moved.depth, simulator.camera)
    with pytest.raises(DspdhError, match="keep the camera and the base still"):
        calibrator.result()


@pytest.mark.slow
def test_each_frame_that_is_left_out_is_named_with_its_reason(xarm_estimator, swinging):
    simulator, moments = swinging
    calibrator = Calibrator(xarm_estimator)
    for number, moment in enumerate(moments[::6], 1):
        encoders = None if number == 7 else readings(simulator, moment, joint1=4 * (number == 3))
        calibrator.add(moment.depth, simulator.camera, encoders, moment.seconds)
    result, report = conclude(calibrator, simulator.robot, None, Origin(0))
    assert (result.frames, result.rejected_frames) == (8, 2) and off(result.base_from_camera, moments[0].scene)[1] < 0.3
    assert re.search(r"frame 3 at 0.800 s .*as if joint1 were -[34]\.\d deg from its reading.*frames_disagree", report)
    assert re.search("frame 7 at 2.400 s.*no_joint_states", report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"fx": 440}, "fx"),
        ({"fy": 345}, "fy"),
        ({"fx": 390, "fy": 390}, "fx.*fy"),
        ({"cy": 185}, "cy"),
        ({"fx": 370}, ""),
    ],
)
def test_wrong_intrinsics_are_refused_by_name_or_the_bounds_hold(xarm_estimator, swinging, changes, named):
    simulator, moments = swinging
    calibrator = Calibrator(xarm_estimator)
    for moment in moments[::12]:
        calibrator.add(moment.depth, replace(simulator.camera, **changes), readings(simulator, moment))
    if named:
        with pytest.raises(DspdhError, match=rf"contradicts the camera's intrinsics \({named}"):
            calibrator.result()
    else:
        result = calibrator.result()
        mm, degrees = off(result.base_from_camera, moments[0].scene)
        assert mm < result.position_uncertainty_mm and degrees < result.rotation_uncertainty_deg


@pytest.mark.slow
@pytest.mark.parametrize(("millimetres", "zoom"), [(50, 1.0), (50, 1.03), (-15, 1.0)])
def test_a_depth_offset_is_named_or_the_bounds_hold(xarm_estimator, swinging, millimetres, zoom):
    """That zoom gives the robot its right size again."""
    simulator, moments = swinging
    camera, calibrator = simulator.camera, Calibrator(xarm_estimator)
    camera = replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom)
    for moment in moments[::12]:
        depth = np.where(moment.depth > 0, (moment.depth.astype(float) + millimetres) / 1000, 0)
        calibrator.add(depth, camera, readings(simulator, moment))
    try:
        result = calibrator.result()
    except DspdhError as error:
        named = re.search(r"each reading is about (\d+) mm too far", str(error))
        assert named and int(named[1]) == pytest.approx(millimetres, abs=15)
    else:
        assert off(result.base_from_camera, moments[0].scene)[0] < result.position_uncertainty_mm


@pytest.mark.slow
def test_the_command_names_the_frame_of_tf_unusable_joint_states_and_a_forgotten_model(swinging, tmp_path, capsys):
    simulator, moments = swinging
    for name, joints in (("good", simulator.robot.kinematics.variables), ("renamed", [f"axis_{n}" for n in range(7)])):
        with BagWriter(tmp_path / name) as bag:
            bag.write("/tf_static", 1, BUILD.transforms(0, ["world"], ["cell/link_base"], np.eye(4)[None]))
            for second, moment in enumerate(moments[::20], 1):
                header = BUILD.header(second * 10**9, "optical")
                bag.write("/cell/arm", second * 10**9, BUILD.joint_state(0, joints, np.degrees(moment.scene.positions)))
                bag.write("/camera_info", second * 10**9, BUILD.camera_info(header, simulator.camera))
                bag.write("/depth", second * 10**9, BUILD.image(header, moment.depth))
    assert dspdh("calibrate", tmp_path / "good", "--model", "xarm7", "--picture", tmp_path / "a.png") == 0
    assert cv2.imread(str(tmp_path / "a.png")).std() > 10
    assert "--frame-id cell/link_base " in capsys.readouterr().out
    assert dspdh("calibrate", tmp_path / "renamed", "--model", "xarm7") == 2
    assert "/cell/arm has axis_0, axis_1" in capsys.readouterr().err
    assert dspdh("calibrate", tmp_path / "good") == 2
    assert "give --model xarm7" in capsys.readouterr().err


def test_the_printed_line_hangs_the_root_of_the_cameras_tree_from_the_base():
    timeline, link_from_optical, base_from_camera = (
        Timeline(1, 0),
        rigid((1, 2, 0), (0.1, 0, 0)),
        rigid((0, 1, 0), (2, 0, 1)),
    )
    timeline.add_transforms(
        BUILD.transforms(0, ["camera link; x"], ["optical"], link_from_optical[None]), 0, static=False
    )
    timeline.add_transforms(BUILD.transforms(0, ["odom"], ["camera link; x"], np.eye(4)[None]), 0, static=False)
    _, command, note = describe(Calibration(base_from_camera, "base"), timeline, Origin(0, "optical")).splitlines()
    values = shlex.split(command)[5::2]
    assert values[7:] == ["base", "camera link; x"] and "odom -> camera link; x" in note
    numbers = np.array(values[:7], float)
    np.testing.assert_allclose(
        from_quaternion(numbers[3:], numbers[:3]) @ link_from_optical, base_from_camera, atol=1e-5
    )


def test_format_1_opens_whole_and_what_is_newer_or_not_rigid_does_not(tmp_path):
    file = tmp_path / "camera.json"
    file.write_text(FORMAT_1)
    calibration = Calibration.load(file)
    assert calibration.base_from_camera[0, 3] == 2 and calibration.rotation_uncertainty_deg == 0.31
    for old, new, cause in (
        ('"format": 1', '"format": 3', "upgrade"),
        ("-1.0, 2.0", "-2.0, 2.0", "rotation"),
        ("frames", "farmes", "unknown key"),
    ):
        file.write_text(FORMAT_1.replace(old, new))
        with pytest.raises(DspdhError, match=cause):
            Calibration.load(file)

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import BUILD, dspdh, read_csv

from dspdh_ros import Estimator
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.reasons import Reason
from dspdh_ros.recordings.diagnosis import FrameSample, diagnose
from dspdh_ros.sensing.frames import Frame, Origin
from dspdh_ros.simulation.simulator import Simulator


@pytest.fixture(scope="module")
def shot(xarm7):
    simulator = Simulator(xarm7, seed=2)
    return next(simulator.film("moving", 1)).depth, simulator.camera


def frames(depth, camera, unit=0.001):
    """A blank frame, as while a camera starts, and then one whose counts are truly `unit` metres."""
    counts = (depth * (0.001 / unit)).round().clip(0, 65535).astype(np.uint16)
    return [Frame.of(Origin(1), pixels, camera) for pixels in (counts, counts * 0)]


@pytest.mark.parametrize("unit", [0.0001, 0.0002, 0.00025, 0.01])
def test_the_depth_unit_that_fits_is_named(xarm_estimator, shot, unit):
    assert diagnose(frames(*shot, unit), xarm_estimator).endswith(f"give --depth-unit {unit:g}.")


def test_a_forgotten_model_is_named_even_with_a_wrong_unit(estimator, shot):
    assert diagnose(frames(*shot), estimator).startswith("No pose of baxter: the images show a robot that fits")
    assert all(
        words in diagnose(frames(*shot, 0.0001), estimator) for words in ("--model xarm7", "--depth-unit 0.0001")
    )


def test_wrong_intrinsics_are_named(xarm_estimator, shot):
    depth, camera = shot
    assert "(fx is 430.0 but about 36" in diagnose(frames(depth, replace(camera, fx=430.0)), xarm_estimator)


def test_mirrored_depth_is_named(xarm_estimator, shot):
    depth, camera = shot
    assert "the image is mirrored" in diagnose(frames(depth[:, ::-1], camera), xarm_estimator)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--encoders"]])
def test_a_mirrored_recording_gives_no_pose_and_no_calibration(xarm7, tmp_path, caplog, capsys, options):
    simulator, names = Simulator(xarm7, seed=2, fps=5), xarm7.kinematics.variables
    with BagWriter(tmp_path / "bag") as bag:
        for moment in simulator.film("moving", 8):
            stamp = round((1 + moment.seconds) * 1e9)
            header = BUILD.header(stamp, "optical")
            bag.write("/joint_states", stamp, BUILD.joint_state(stamp, names, moment.scene.positions))
            bag.write("/camera_info", stamp, BUILD.camera_info(header, simulator.camera))
            bag.write("/depth", stamp, BUILD.image(header, moment.depth[:, ::-1].copy()))
    source = tmp_path / "bag", "--model", "xarm7"
    assert dspdh("run", *source, "--csv", tmp_path / "out.csv", *options) == 0
    assert {row["status"] for row in read_csv(tmp_path / "out.csv")} == {"no_robot"}
    assert "No pose of xarm7: the image is mirrored" in caplog.text
    if options:
        assert dspdh("calibrate", *source, "--frames", 4) == 2 and "the image is mirrored" in capsys.readouterr().err


def test_a_robot_outside_the_workspace_is_named(shot):
    estimator = Estimator("xarm7", device="cpu", workspace=(3, 3, 3, 4, 4, 4))
    assert "outside the box of --workspace" in diagnose(frames(*shot), estimator)


@pytest.mark.slow
def test_a_refused_candidate_is_described(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=2)
    moment = next(simulator.film("moving", 1))
    rows = np.arange(len(moment.depth))[:, None]
    with_slits = np.where(rows % 6 < 2, moment.depth + 900, moment.depth)
    assert "was refused because" in diagnose(frames(with_slits, simulator.camera), xarm_estimator)


def test_without_a_finding_the_commonest_reason_is_given(xarm_estimator, shot):
    depth, camera = shot
    assert "almost no readings" in diagnose(frames(depth * 0, camera), xarm_estimator)
    far = [Frame.of(Origin(1), np.full(depth.shape, 9, np.float32), camera)]
    assert "from 9.00 to 9.00 m" in diagnose(far, xarm_estimator)
    assert "repeats one image, so xarm7" in diagnose(frames(*shot), xarm_estimator, Counter({Reason.FROZEN: 9}))


def test_the_sample_is_small_and_spread_over_the_stream():
    sample = FrameSample()
    for number in range(1000):
        sample.add(number)
    assert sample.frames == [0, 256, 512, 768]

"""Calibrating several cameras, and among several robots."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import BUILD, dspdh

from dspdh_ros import DspdhError
from dspdh_ros.calibration_file import Calibration, load_calibration, save_calibrations
from dspdh_ros.geometry import look_at, rigid, rotation_between
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera

CAMERA = Camera(400, 300, 330, 330, 199.5, 149.5)
BASES = {"left": np.eye(4), "right": rigid((0, 0, 0), (0, 1.3, 0))}
VIEWS = {
    "wide": look_at(np.array([2.1, 0.65, 0.9]), np.array([0.1, 0.65, 0.35])),
    "side": look_at(np.array([1.2, -1.0, 0.9]), np.array([0.1, 0, 0.35])),
    "other": look_at(np.array([1.5, 1.7, 0.9]), np.array([0.1, 1.7, 0.35])),
    "blind": look_at(np.array([3.0, 0, 1]), np.array([5.0, 0, 1])),
}
"""`camera_from_world`. The third camera sees only the right robot, and the last sees nothing."""


def record(folder, robot, cameras):
    kinematics, rng = robot.kinematics, np.random.default_rng(0)
    with BagWriter(folder / "bag") as bag:
        for tick in range(36):
            stamp, swing = 10**9 + tick * 10**9 // 15, tick / 36
            angles = {
                "left": np.array([swing - 0.8, 0.4, 0, 1.5 - 0.5 * swing, 0, 0.9, 0]),
                "right": np.array([0.8 - 0.6 * swing, -0.2, 0.3, 0.9, 0, 0.6, 0]),
            }
            for name, positions in angles.items():
                bag.write(f"/{name}/joint_states", stamp, BUILD.joint_state(stamp, kinematics.variables, positions))
            for camera in cameras:
                poses = [kinematics.forward(angles[name], VIEWS[camera] @ BASES[name]) for name in BASES]
                depths = np.array([render(robot.surface, links, CAMERA).depth for links in poses])
                depth = np.where(depths > 0, depths, 4.0).min(0) + rng.normal(0, 0.002, depths[0].shape)
                header = BUILD.header(stamp, f"{camera}_optical")
                bag.write(f"/{camera}/camera_info", stamp, BUILD.camera_info(header, CAMERA))
                bag.write(f"/{camera}/depth", stamp, BUILD.image(header, depth.astype(np.float32)))
    robots = {name: {"model": "xarm7"} for name in BASES}
    content = {"cameras": {name: {"depth_topic": f"/{name}/depth"} for name in cameras}, "robots": robots}
    (folder / "cell.yaml").write_text(json.dumps(content))
    return folder / "bag"


def assert_within_bounds(calibration, camera_from_base):
    found = np.linalg.inv(calibration.base_from_camera)
    assert 1000 * np.linalg.norm((found - camera_from_base)[:3, 3]) < calibration.position_uncertainty_mm < 40
    assert (
        np.degrees(np.linalg.norm(rotation_between(found, camera_from_base))) < calibration.rotation_uncertainty_deg < 3
    )


@pytest.mark.slow
def test_every_camera_is_calibrated_against_the_first_of_two_like_robots(xarm7, tmp_path, capsys):
    bag, file = record(tmp_path, xarm7, VIEWS), tmp_path / "cameras.json"
    assert dspdh("calibrate", bag, "--cell", tmp_path / "cell.yaml", "--frames", 9, "--json", file) == 2
    out, err = capsys.readouterr()
    assert "camera blind: xarm7 was verified in 0 of 9" in err and "sees together with wide" in out
    for name in ("wide", "side", "other"):
        assert f"--child-frame-id {name}_optical" in out
        assert_within_bounds(load_calibration(file, name, shared=True), VIEWS[name])
    assert load_calibration(file, "blind", shared=True) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", BASES)
def test_without_a_cell_file_the_joint_states_say_which_twin_is_meant(xarm7, tmp_path, name):
    bag, file = record(tmp_path, xarm7, ["wide"]), tmp_path / "camera.json"
    options = ("--model", "xarm7", "--joint-states", f"/{name}/joint_states", "--frames", 6, "--json", file)
    assert dspdh("calibrate", bag, *options) == 0
    assert_within_bounds(Calibration.load(file), VIEWS["wide"] @ BASES[name])


def test_a_file_holds_one_camera_or_several_by_name(tmp_path):
    file, first = tmp_path / "cameras.json", Calibration(rigid((0, 1, 0), (1, 2, 3)), "base", frames=7)
    save_calibrations(file, {"a": first, "b": replace(first, frames=8)}, cameras=3)
    np.testing.assert_allclose(
        load_calibration(file, "a", shared=True).base_from_camera, first.base_from_camera, atol=1e-9
    )
    assert load_calibration(file, "b", shared=False).frames == 8 and load_calibration(file, "c", shared=True) is None
    for name, words in (("c", "a, b, and not c"), ("", "give the cell file")):
        with pytest.raises(DspdhError, match=words):
            load_calibration(file, name, shared=False)
    save_calibrations(file, {"a": first}, cameras=1)
    assert json.loads(file.read_text())["format"] == 1 and load_calibration(file, "z", shared=False).frames == 7
    with pytest.raises(DspdhError, match="several would share it"):
        load_calibration(file, "a", shared=True)

import json

import numpy as np
import pytest
from support import ROOT, csv_points, dspdh, read_csv

from dspdh_ros import DspdhError
from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.recordings.bag import Bag


def load(tmp_path, text, **outside):
    (tmp_path / "cell.yaml").write_text(text)
    return CellFile.load(tmp_path / "cell.yaml", CameraEntry(info_topic="camera_info"), RobotEntry(**outside))


def test_presets_defaults_and_relative_paths(tmp_path):
    file = load(
        tmp_path,
        """
cameras:
  front: {preset: realsense}
  side: {preset: realsense, depth_topic: /side/depth, depth_unit: 1e-4, time_offset: -0.02, calibration: side.json}
robots:
  left:
  right: {model: arms\\ur5e.urdf.xacro, attachments: gripper.yaml, joint_states_topic: ""}
""",
        model="xarm7",
    )
    (front, side), (left, right) = file.cameras, file.robots
    assert (front.info_topic, front.stream.rectified) == ("/camera/camera/depth/camera_info", "true")
    assert (side.info_topic, side.stream.depth_unit, side.time_offset) == ("", 1e-4, -0.02)
    assert (left.model, left.joint_states_topic, right.joint_states_topic) == ("xarm7", None, "")
    paths = side.calibration, right.model, right.attachments
    assert paths == tuple(str(tmp_path / name) for name in ("side.json", "arms/ur5e.urdf.xacro", "gripper.yaml"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("robot: {a: {}}", "unknown key 'robot'; the keys are cameras, robots"),
        ("robots: {a: {modle: xarm7}}", "a has an unknown key 'modle'; the keys are model,"),
        ("robots:\n  a: {}\n  a: {}", "a is given twice"),
        ("robots: {a: {model: ur5}}\ncameras: {a: {}}", "the name a twice"),
        ("robots: {a: {prefix: a_}}", "a needs a model"),
        ("robots: [a, b]", "robots must hold a line"),
        ("robots: {left-arm: {}}", "'left-arm' goes into topics"),
        ("robots: {a: {model: ur5, workspace: [0, 0, 0, 1, 1]}}", "workspace must hold 6 numbers"),
        ("robots: {a: {model: [xarm7]}}", "model must be text"),
        ("cameras: {a: {preset: kinect3}}", "unknown preset 'kinect3'; the presets are azure_kinect"),
        ("cameras: {a: {preset: zed}, b: {preset: zed}}", "the depth topic zed"),
        ("cameras: {a: {rectified: maybe}}", "a: rectified must be true or false"),
        (json.dumps({"cameras": {f"c{n}": {} for n in range(9)}}), "9 cameras, and the limit is 8"),
        (json.dumps({"robots": {f"r{n}": {} for n in range(9)}}), "9 robots, and the limit is 8"),
    ],
)
def test_a_wrong_file_is_refused_in_one_line(tmp_path, text, cause):
    with pytest.raises(DspdhError) as caught:
        load(tmp_path, text)
    assert cause in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.slow
def test_a_cell_is_simulated_run_and_scored(tmp_path, xarm7, capsys):
    cell, bag = ("--cell", ROOT / "config/cells/two_by_two.yaml"), tmp_path / "bag"
    assert dspdh("simulate", *cell, "--frames", 20, "--fps", 30, "--fps", 15, "--out", bag) == 0
    assert dspdh("run", bag, *cell, "--csv", tmp_path / "a.csv", "--bag", tmp_path / "out") == 0
    assert "side in front's optical frame" in capsys.readouterr().out
    rows = read_csv(tmp_path / "a.csv")
    assert [(row["camera"], row["robot"]) for row in rows[:6]] == [
        (camera, robot) for camera in ("front", "side", "front") for robot in ("left", "right")
    ]
    assert len(rows) == 60 and [row["stamp"] for row in rows] == sorted(row["stamp"] for row in rows)
    bases = csv_points(rows, xarm7.names)[:, 0].reshape(-1, 2, 3)
    assert np.nanstd(bases, axis=0).max() < 0.003 and np.nanmax(bases[:, 0, 0]) < np.nanmin(bases[:, 1, 0])
    assert abs(float(rows[-1]["joint2.velocity"])) < 3
    assert {"/dspdh/left/keypoints", "/dspdh/right/joint_states", "/tf"} <= set(Bag(tmp_path / "out").types)

    assert dspdh("eval", bag, *cell, "--json", tmp_path / "a.json", "--fail-above", 0.4, "--min-reported", 0.95) == 0
    figures = json.loads((tmp_path / "a.json").read_text())["robots"]
    assert figures["right"]["recordings"][0]["cameras"]["side"]["position_error_cm"] < 1

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from io import StringIO

import cv2
import numpy as np
import pytest
from support import ROOT, camera_yaml, csv_points, dspdh, read_csv

from dspdh_ros.cell import Cell
from dspdh_ros.cli.main import parser
from dspdh_ros.outputs.simulated import DEPTH, INFO
from dspdh_ros.outputs.table import Table
from dspdh_ros.recordings.bag import Bag


@pytest.fixture
def images(film, tmp_path):
    simulator, moments = film
    (tmp_path / "images").mkdir()
    for number, moment in zip((2, 9, 10), moments, strict=False):
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), moment.depth)
    (tmp_path / "camera.yaml").write_text(camera_yaml(simulator.camera))
    return [tmp_path / "images", "--camera", tmp_path / "camera.yaml"]


def test_csv_bag_video_and_api_agree(bag, film, estimator, tmp_path):
    simulator, moments = film
    outputs = ["--csv", tmp_path / "a.csv", "--bag", tmp_path / "out", "--video", tmp_path / "a.mp4"]
    assert dspdh("run", bag, *outputs, "--self-filter", "--learn-scene", 0.5, "--save-scene", tmp_path / "scene") == 0
    rows = read_csv(tmp_path / "a.csv")
    poses = [
        estimator.estimate(m.depth, simulator.camera, float(row["stamp"])) for m, row in zip(moments, rows, strict=True)
    ]
    np.testing.assert_allclose(csv_points(rows, poses[0].names), [pose.keypoints for pose in poses], atol=2e-6)
    assert (
        rows[1]["stamp"] == "1700000000.033333333"
        and rows[1]["status"] == "tracking"
        and rows[1]["left_w2.position"] == ""
    )
    assert float(rows[1]["left_s0.position"]) == pytest.approx(poses[1].joint_positions[9], abs=1e-6)
    assert rows[0]["clearance"] == "" and rows[0]["reason"].startswith("learning: ") and (tmp_path / "scene").exists()
    assert float(rows[-1]["clearance"]) > 0.1
    assert (rows[-1]["clearance_seen"], rows[-1]["clearance_limit"]) == ("inf", "view_edge")
    with closing(Bag(tmp_path / "out")) as written:
        assert {
            written.counts[f"/dspdh/{name}"] for name in ("keypoints", "skeleton", "depth_filtered", "clearance")
        } == {30}
        cloud = written.first("/dspdh/keypoints").data.view(np.float32).reshape(16, 4)
        np.testing.assert_allclose(cloud[:, :3], poses[0].keypoints, atol=1e-6)
        frames = {edge.child_frame_id for edge in written.first("/tf").transforms}
        for link in ("left_lower_shoulder", "left_lower_elbow", "left_wrist"):
            is_known = np.isfinite(poses[0].link_poses[poses[0].link_names.index(link)]).all()
            assert (f"dspdh/{link}" in frames) == is_known
        assert "dspdh/left_lower_shoulder" in frames
    assert cv2.VideoCapture(str(tmp_path / "a.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 30


def test_image_files_go_in_number_order_and_a_bad_one_gets_its_row(images, film, estimator, tmp_path):
    simulator, moments = film
    (tmp_path / "images/11.png").write_bytes(b"\x89PNG")
    np.save(tmp_path / "images/12.npy", np.zeros((424, 512)))
    assert dspdh("run", *images, "--csv", tmp_path / "a.csv") == 0
    rows = read_csv(tmp_path / "a.csv")
    assert [row["status"] for row in rows] == ["tracking"] * 3 + ["bad_frame", "no_robot"]
    wanted = [estimator.estimate(moment.depth, simulator.camera).keypoints for moment in moments[:3]]
    np.testing.assert_allclose(csv_points(rows[:3], simulator.robot.names), wanted, atol=2e-6)
    assert {column for column, cell in rows[3].items() if cell} == {"stamp", "status", "reason"}
    assert [row["reason"].partition(":")[0] for row in rows] == [""] * 3 + ["bad_frame", "no_readings"]


def test_the_pose_in_one_image_is_printed(images, film, tmp_path, capsys):
    simulator, moments = film
    assert dspdh("run", sorted((tmp_path / "images").iterdir())[-1], *images[1:]) == 0
    (head,) = (line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("    head "))
    np.testing.assert_allclose(np.array(head[1:4], float), simulator.world.keypoints(moments[0].scene)[0], atol=0.01)


def test_a_failed_run_leaves_the_old_output_and_no_partial_file(images, film, tmp_path, capsys):
    (tmp_path / "camera.yaml").write_text(camera_yaml(replace(film[0].camera, width=640)))
    (tmp_path / "a.csv").write_text("old")
    assert (
        dspdh("run", *images, "--csv", tmp_path / "a.csv", "--bag", tmp_path / "out", "--video", tmp_path / "v.mp4")
        == 2
    )
    assert "512x424 but its camera_info describes 640x424" in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "a.csv").read_text() == "old" and sorted(os.listdir(tmp_path)) == [
        "a.csv",
        "camera.yaml",
        "images",
    ]


def test_an_output_may_be_a_link_or_a_device(images, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    assert dspdh("run", *images, "--csv", tmp_path / "link.csv") == 0
    assert (tmp_path / "link.csv").is_symlink() and len(read_csv(tmp_path / "real.csv")) == 3
    read_end, write_end = os.pipe()
    assert dspdh("run", *images, "--keypoints-only", "--csv", f"/dev/fd/{write_end}") == 0
    assert os.read(read_end, 12) == b"stamp,status"


def test_no_input_is_overwritten(images, bag, tmp_path, capsys):
    for source, output in (
        (images, tmp_path / "camera.yaml"),
        (images, tmp_path / "images/2.png"),
        ([bag], bag / "metadata.yaml"),
    ):
        before = output.read_bytes()
        assert dspdh("run", *source, "--csv", output) == 2 and "is an input" in capsys.readouterr().err
        assert output.read_bytes() == before
    assert dspdh("run", bag, "--bag", bag) == 2


def test_a_shipped_models_name_is_free_for_an_output_but_a_models_folder_is_not(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert dspdh("simulate", "--frames", 2, "--out", "baxter") == 0
    assert dspdh("run", "baxter", "--keypoints-only") == 0 and "2 frames" in capsys.readouterr().out
    shutil.copytree(ROOT / "models/xarm7", "mine")
    assert dspdh("run", "baxter", "--model", "mine", "--csv", "mine/manifest.json") == 2
    assert "is an input" in capsys.readouterr().err


def test_topics_gives_the_nodes_parameters_for_a_bag(bag, capsys):
    assert dspdh("topics", bag, "--depth-topic=", "--info-topic", INFO) == 0
    wanted = {"depth_topic": f"{DEPTH}/compressedDepth", "info_topic": INFO, "joint_states_topic": "/joint_states"}
    assert json.loads(capsys.readouterr().out) == wanted


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "nowhere"], "no such file"),
        (["run", ROOT / "README.md"], "is no bag"),
        (["eval", ROOT, "--model", "sawyer"], "baxter, panda, ur5, xarm7"),
        (["simulate"], "--out"),
        (["simulate", "--frames", 2, "--out", "take#1"], "must not contain #"),
        (["topics", "nowhere"], "no such file"),
        (["topics", ROOT / "docs"], "is no bag"),
    ],
)
def test_a_mistake_gives_one_line(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert dspdh(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dspdh: ") and cause in line


def test_a_links_name_is_no_formula_in_the_csv(xarm_estimator, xarm7):
    xarm_estimator.robot, file = replace(xarm7, keypoints=(replace(xarm7.keypoints[0], name="=1+1"),)), StringIO()
    Table(file, Cell.of(xarm_estimator), False)
    assert file.getvalue().startswith("stamp,status,'=1+1.x,")


def test_help_loads_no_numerical_library():
    code = "import sys; from dspdh_ros.cli.main import parser; parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "dspdh_ros.cli.train" in loaded and not {"numpy", "cv2", "torch"} & {*loaded}


@pytest.mark.slow
def test_a_wheel_runs_outside_the_checkout_without_torch_or_ros(bag, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([*pip, "--prefix", tmp_path / "prefix", source], check=True)
    shutil.rmtree(source)
    (packages,) = (path.parent for path in (tmp_path / "prefix").rglob("*-packages/dspdh_ros"))
    (command,) = (tmp_path / "prefix").rglob("bin/dspdh")
    environment = {**os.environ, "PYTHONPATH": str(packages), "PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(
        [command, "run", bag, "--keypoints-only", "--device=cpu"],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith("30 frames: 30 tracking\n")
    assert "onnxruntime" in imported and not {"torch", "rclpy"} & imported
    assert list(packages.rglob("*.nbi")), "the installed copy did not run"


def test_each_commands_help_has_examples_that_it_accepts():
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        examples = [line.split()[1:] for line in command.format_help().partition("\nexamples:\n")[2].splitlines()]
        assert examples and all(words[0] == name and parser().parse_args(words).command for words in examples)


def test_an_output_that_cannot_be_written_is_refused_before_the_work(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert dspdh("calibrate", tmp_path / "no bag", "--json", tmp_path / "file/results/camera.json") == 2
    assert f"{tmp_path}/file is no folder" in capsys.readouterr().err

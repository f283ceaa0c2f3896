"""The general arm network, from its training to a user's model."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import ROOT, dspdh, write_arm

from dspdh_ros.errors import ModelError
from dspdh_ros.inference.folder import open_folder
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import CpuRuntime
from dspdh_ros.networks import catalogue
from dspdh_ros.robot.arm import STANDARD_LENGTH
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.training import checkpoint
from dspdh_ros.training.arms import REAL_ARMS, Arms
from dspdh_ros.training.feed import Simulated
from dspdh_ros.training.optimiser import Optimiser
from dspdh_ros.training.start import starting_model, stored_network, take_weights
from dspdh_ros.training.subject import TrainingTarget


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    """The xArm7's weights after one step on arms in general."""
    out = tmp_path_factory.mktemp("general") / "model"
    assert dspdh("train", "arm", "--out", out, "--frames", 8, "--batch", 8, "--validation-frames", 2) == 0
    return out


def test_its_folder_has_no_robot_and_its_card_gives_the_command(general):
    assert json.loads((general / "manifest.json").read_text())["robot"] is None
    assert not (general / "kinematics.json").exists()
    card = (general / "README.md").read_text("utf-8")
    assert "`dspdh train arm --frames 8 --batch 8" in card and "frames of the xArm7" in card
    with pytest.raises(ModelError, match="give your robot's URDF"):
        Model.load(general)


def test_it_starts_with_the_xarm7s_channels_at_the_arm_points(general, xarm7):
    model = Model.of(xarm7, open_folder(general))
    runtime, errors = CpuRuntime(model, int8=False), []
    for shot in Simulated(Simulator(model.robot).world, model.layout.camera).validation(8):
        points = decode(*runtime(model.layout.rays() * shot.depth), model.layout).points[:, 0]
        errors.append(np.linalg.norm(points - shot.keypoints[list(model.channels)], axis=1))
    assert np.median(errors, axis=0).max() < 0.1


def test_a_description_gets_the_arm_points_as_helpers(general):
    model = Model.load("panda", general)
    robot = load_robot("panda")
    assert model.general and model.folder == general and model.robot.names == robot.names
    links = [model.robot.keypoints[index].link for index in model.channels]
    assert links == [f"panda_link{number}" for number in (0, 2, 4, 6, 7)]
    assert model.scale == pytest.approx(STANDARD_LENGTH / 1.191, rel=0.002)
    own = Model.load("xarm7")
    assert (own.channels, own.scale, own.general) == (tuple(range(6)), 1, False)


def test_a_robot_that_is_no_arm_has_no_channels_and_says_what_to_supply(general, tmp_path):
    path = write_arm(tmp_path)
    for source in (path, str(path), path.read_text()):
        model = Model.load(source, general)
        assert model.channels == () and "joint states" in model.no_network_reason


@pytest.mark.parametrize("name", ["arm", "panda"])
def test_a_users_own_folder_keeps_its_name(tmp_path, monkeypatch, name):
    shutil.copytree(ROOT / "models/xarm7", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert Model.load(name).robot.name == "xarm7"


def test_an_arms_own_network_takes_the_nearest_channels_of_the_general_one(general):
    subject = TrainingTarget(load_robot("panda"))
    start = open_folder(general)
    network = catalogue.build("compact", len(subject.channels))
    assert take_weights(network, subject, start)
    theirs = catalogue.load("compact", 5, general / "weights.safetensors").uv_out.weight.unflatten(0, (5, -1))
    elbow = subject.published.index("panda_link4")
    assert torch.equal(network.uv_out.weight.unflatten(0, (-1, 4))[elbow], theirs[2])
    assert starting_model(None, "compact", TrainingTarget(None)).robot.name == "xarm7"


def test_a_checkpoint_gives_its_network_and_history(tmp_path, xarm7):
    network = catalogue.build("compact", 5)
    path = tmp_path / "checkpoint.safetensors"
    identity = {"keypoints": TrainingTarget(None).channels, "architecture": "compact"}
    identity |= {"starting model": ["Earlier."], "kind of data": "simulated"}
    checkpoint.write(path, network, Optimiser(network, muon=True), checkpoint.Progress(identity, 50, 1200, 90.0))
    read, history = stored_network(str(path), "compact", TrainingTarget(None))
    assert torch.equal(read.uv_out.weight, network.uv_out.weight)
    assert history[0] == "Earlier." and "1,200 simulated frames, in 1.5 minutes" in history[1]
    with pytest.raises(ModelError, match="another robot"):
        stored_network(str(path), "compact", TrainingTarget(xarm7))


def test_shots_show_arms_of_the_standard_length_under_their_labels():
    camera = catalogue.build("compact", 5).layout.camera
    gaps = []
    for depth, points, _ in Arms(camera).validation(14):
        assert np.linalg.norm(np.diff(points, axis=0), axis=1).sum() == pytest.approx(STANDARD_LENGTH, abs=0.005)
        assert 0.7 < np.linalg.norm(points.mean(0)) < 2.5
        u, v = camera.project(inside := points[camera.sees(points)]).round().astype(int).T
        gaps += list(inside[:, 2] - depth[v, u])
    assert 0.02 < np.median(gaps) < 0.1


def test_the_robots_of_the_blind_tests_are_kept_out():
    sources = " ".join(source for source, _ in REAL_ARMS.values()).lower()
    assert not [name for name in ("kuka", "iiwa", "lbr", "med7", "ur5e", "fr3", "gen3", "so_arm") if name in sources]

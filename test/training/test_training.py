import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support import ROOT, dspdh, read_csv, write_arm, write_simba

from dspdh_ros import Camera, Estimator, resources
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.inference.model import Model
from dspdh_ros.networks import catalogue
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.training import checkpoint
from dspdh_ros.training.feed import Feed, Simulated
from dspdh_ros.training.loop import Budget, Loop
from dspdh_ros.training.losses import Truth
from dspdh_ros.training.optimiser import Optimiser, autocast
from dspdh_ros.training.recipes import RECIPES

QUICK = ["--batch", "4", "--validation-frames", "4", "--device", "cpu"]


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_match_the_papers_and_the_design():
    one, two = (catalogue.build(name, 16) for name in ("spdh-hrnet32", "dspdh-hrnet32"))
    assert size(one.backbone) == size(two.backbone) == 28_535_552
    assert size(one) - size(one.backbone) == 32 * 32 + 32
    branch = 32 * 128 * 9 + 128 * 128 * 9 + 32 * 128 + 3 * 2 * 128 + 128 * 16 + 16
    assert size(two) - size(two.backbone) == 2 * branch
    assert round(size(catalogue.build("compact", 23)) / 1e6, 1) == 3.9


@pytest.mark.parametrize("architecture", RECIPES)
@pytest.mark.slow
def test_each_network_can_overfit_a_few_frames(architecture, xarm7):
    """On a narrow camera with few bins, since the networks are convolutional and a test has little time."""
    torch.manual_seed(0)
    network = catalogue.build(architecture, 6)
    recipe = RECIPES[architecture]
    layout = network.layout
    if architecture != "compact":
        layout = network.layout = type(layout)(Camera(64, 64, 60, 60, 31.5, 31.5), 1, 0.6, 0.025, 64, 0.05, "argmax")
    shots = Simulated(Simulator(xarm7).world, layout.camera).validation(2)
    points = np.array([shot.keypoints for shot in shots])
    pixels, seen = (np.array([method(p) for p in points]) for method in (layout.camera.project, layout.camera.sees))
    truth = Truth(*(torch.tensor(x).float() for x in (pixels, points[..., 2], seen)))
    xyz = torch.from_numpy(np.array([layout.rays() * shot.depth for shot in shots]))
    optimiser = Optimiser(network.to(memory_format=torch.channels_last), recipe.muon)
    for step in range(steps := 60):
        with autocast(xyz.device):
            outputs = network(xyz)
        network.zero_grad()
        recipe.loss(network, outputs, truth).backward()
        optimiser.step(min(1, 3 - 3 * step / steps))
    maps = [x.detach().contiguous().numpy() for x in network.heatmaps(*outputs)]
    found = np.array([decode(uv, uz, layout).points[:, 0] for uv, uz in zip(*maps, strict=True)])
    assert np.median(np.linalg.norm(found - points, axis=2)[seen]) < 0.04


@pytest.mark.parametrize("architecture", ["dspdh-hrnet32", "spdh-hrnet32"])
@pytest.mark.slow
def test_the_papers_systems_train_on_simba_export_and_run(tmp_path, baxter, architecture):
    simulator = Simulator(baxter, "kinect2_hd")
    moments = list(simulator.film("stills", 2))
    data = write_simba(tmp_path / "simba", simulator, moments)
    out = tmp_path / "model"
    assert (
        dspdh("train", "baxter", "--preset", architecture, "--data", data, "--out", out, "--frames", 2, "--batch", 2)
        == 0
    )
    estimator = Estimator(out)
    assert estimator.estimate(moments[0].depth, simulator.camera).status == "no_robot"
    assert [maps.shape for maps in estimator.detector.heatmaps] == [(23, 192, 384)] * 2
    assert estimator.model.layout.depths[[0, -1]] == pytest.approx((0.5, 3.365))
    assert "from scratch on 2 SimBa frames" in (out / "README.md").read_text("utf-8")


def test_the_feeds_labels_lie_on_the_robot_in_its_windows(xarm7):
    source = Simulated(Simulator(xarm7).world, catalogue.build("compact", 6).layout.camera)
    batch = next(iter(Feed(source, 48, [0], crop=True, paper=False)))
    frame, joint = np.nonzero(batch.seen.numpy())
    u, v = batch.pixels[frame, joint].round().long().T
    inside = (u >= 0) & (u < 224) & (v >= 0) & (v < 192)
    gaps = batch.depth[frame, joint][inside] - batch.images[frame[inside], v[inside], u[inside]]
    assert inside.float().mean() > 0.85 and 0.02 < gaps.median() < 0.08


@pytest.mark.slow
def test_the_simulators_workers_end_each_phase_quietly(xarm7, monkeypatch, capfd):
    """As on a GPU or a large CPU. They are stopped in the middle of a batch, as they are when the network waits."""
    monkeypatch.setattr(resources, "cores", lambda: 8)
    network = catalogue.build("compact", 6)
    recipe = RECIPES["compact"]
    source = Simulated(Simulator(xarm7).world, network.layout.camera)
    loop = Loop(network, Optimiser(network, recipe.muon), recipe, source, Budget(math.inf, 1), 16, 1.0, 0)
    for _ in range(2):
        progress, seen = checkpoint.Progress({}), []
        for batch, frames in zip(loop._batches(progress, torch.device("cpu"), 0), (recipe.crop_until, 1), strict=True):
            seen.append((batch.images.shape[1:], len(multiprocessing.active_children())))
            progress.frames = frames
        assert seen == [((192, 224), 2), ((256, 384), 2)] and not multiprocessing.active_children()
    assert "terminate called" not in capfd.readouterr().err


@pytest.mark.slow
def test_a_checkpoint_restores_the_optimiser_exactly(tmp_path):
    def fresh():
        network = catalogue.build("compact", 3).to(memory_format=torch.channels_last)
        return network, Optimiser(network, muon=True)

    def step(network, optimiser):
        network.zero_grad()
        sum(x.square().mean() for x in network(torch.linspace(0, 2, 2 * 3 * 64 * 64).view(2, 3, 64, 64))).backward()
        optimiser.step(1.0)

    first, second = fresh(), fresh()
    step(*first)
    checkpoint.write(tmp_path / "c", *first, checkpoint.Progress({"robot": "a"}, 1, 2, 3.0))
    assert checkpoint.resume(tmp_path / "c", *second, {"robot": "a"}).frames == 2
    step(*first), step(*second)
    for a, b in zip(first[0].parameters(), second[0].parameters(), strict=True):
        torch.testing.assert_close(a, b)


@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_in_a_model_that_is_never_overwritten(tmp_path, capsys):
    out = tmp_path / "model"
    command = ["train", str(write_arm(tmp_path)), "--out", str(out), *QUICK]
    process = subprocess.Popen([sys.executable, "-m", "dspdh_ros", *command, "--checkpoint-seconds", "0.1"])
    deadline = time.monotonic() + 300
    while not (out / "training/curves.csv").exists() and time.monotonic() < deadline and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(signal.SIGKILL)
    process.wait()
    done = int(read_csv(out / "training/curves.csv")[-1]["frames"])
    assert dspdh("train", "panda", "--out", out) == 2 and "in its keypoints" in capsys.readouterr().err
    assert dspdh(*command, "--init", "none") == 2 and "in its --init" in capsys.readouterr().err
    assert dspdh(*command, "--frames", done + 40) == 0 and "from frame" in capsys.readouterr().out
    assert int(read_csv(out / "training/curves.csv")[-1]["frames"]) == done + 40
    assert (out / "training/curves.png").stat().st_size > 1000
    assert Estimator(out).robot.names == ("foot", "upper", "lower", "hand")
    assert Model.load(out).history[:-1] == Model.load("xarm7").history  # the weights that it started from
    assert dspdh(*command) == 2 and "already holds a model" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_resumes_although_the_shipped_model_that_it_started_from_has_changed(tmp_path, capsys, xarm7):
    saved = tmp_path / "training/checkpoint.safetensors"
    saved.parent.mkdir()
    identity = {"keypoints": [[k.name, k.link, list(k.offset)] for k in xarm7.keypoints], "architecture": "compact"}
    identity |= {"starting model": ["As an earlier release told it."], "kind of data": "simulated"}
    network = catalogue.load("compact", len(xarm7.keypoints), ROOT / "models/xarm7/weights.safetensors")
    checkpoint.write(saved, network, Optimiser(network, muon=True), checkpoint.Progress(identity, 1, 4, 1.0))
    assert dspdh("train", "xarm7", "--out", tmp_path, "--frames", 8, *QUICK) == 0
    assert "from frame 4." in capsys.readouterr().out and Estimator(tmp_path).robot.names == xarm7.names


@pytest.mark.slow
def test_two_processes_train_together_under_torchrun(tmp_path):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = ["-m", "dspdh_ros", "train", "ur5", "--out", str(tmp_path / "m"), "--frames", "24", *QUICK]
    subprocess.run(
        [sys.executable, *launcher, *command], check=True, timeout=900, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    )
    assert "on 24 simulated frames" in json.loads((tmp_path / "m/manifest.json").read_text())["history"][-1]


@pytest.mark.slow
def test_export_reproduces_a_shipped_model(tmp_path, xarm7):
    assert dspdh("export", "xarm7", "--weights", "xarm7", "--out", tmp_path / "m") == 0
    simulator = Simulator(xarm7)
    depth = next(simulator.film("stills", 1)).depth
    ours, shipped = (
        Estimator(m, cpu_precision="fp32", keypoints_only=True).estimate(depth, simulator.camera)
        for m in (tmp_path / "m", "xarm7")
    )
    assert ours.known.any()
    assert (tmp_path / "m/error_model.json").read_text() == (ROOT / "models/xarm7/error_model.json").read_text()
    np.testing.assert_allclose(ours.keypoints, shipped.keypoints, atol=5e-4)


def test_a_missing_mesh_stops_the_run_before_anything_is_written(tmp_path, capsys):
    assert dspdh("train", write_arm(tmp_path, '<mesh filename="gone.stl"/>'), "--out", tmp_path / "m") == 2
    assert "gone.stl" in capsys.readouterr().err and not (tmp_path / "m").exists()


@pytest.mark.parametrize("retrain", [False, True])
def test_weights_for_the_same_robot_are_only_fine_tuned_unless_retrained(tmp_path, monkeypatch, retrain):
    loops = []

    def interrupt(loop, *_):
        loops.append(loop)
        raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "run", interrupt)
    assert dspdh("train", "xarm7", "--out", tmp_path, *QUICK, *["--retrain"] * retrain) == 130
    assert (loops[0].rate, loops[0].recipe == RECIPES["compact"]) == ((0.4, True) if retrain else (0.05, False))

"""From a robot description to a model folder."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import distributed

from dspdh_ros import resources
from dspdh_ros.errors import DeviceError, DspdhError, ModelError
from dspdh_ros.inference.model import MANIFEST, WEIGHTS, Model
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import Network
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.importer import import_robot
from dspdh_ros.simulation.scene import World
from dspdh_ros.training import checkpoint
from dspdh_ros.training.curves import write_curves
from dspdh_ros.training.export import export
from dspdh_ros.training.feed import Simulated, Source
from dspdh_ros.training.loop import Budget, Loop, validate
from dspdh_ros.training.optimiser import Optimiser
from dspdh_ros.training.recipes import RECIPES
from dspdh_ros.training.simba_source import SimbaSource

_WORTHWHILE = 0.95
"""A smaller gain on the validation frames may be chance."""
_GENTLE = 0.05
"""Share of the learning rate for weights that already know this robot."""


@dataclass(frozen=True)
class Run:
    """The options of `dspdh train`."""

    robot: str
    out: Path
    architecture: str
    init: str | None
    minutes: float | None
    frames: int | None
    data: Path | None
    batch: int | None
    device: str
    seed: int
    validation_frames: int
    checkpoint_seconds: float


def train(run: Run) -> None:
    """Train, or go on from the checkpoint in `run.out`, and export."""
    saved = run.out / "training" / "checkpoint.safetensors"
    if (run.out / MANIFEST).exists() and not saved.exists():
        raise ModelError(f"{run.out} already holds a model: to train on from it, use --init {run.out} and a new --out")
    if run.out.exists() and not saved.parent.exists() and (run.out.is_file() or any(run.out.iterdir())):
        raise DspdhError(f"{run.out} is not empty: choose a new folder for --out")
    robot = import_robot(run.robot)
    torch.manual_seed(run.seed)
    network, recipe = catalogue.build(run.architecture, len(robot.keypoints)), RECIPES[run.architecture]
    start = _starting_model(run, robot)
    known = start is not None and _take_weights(network, robot, start)
    if known:  # they only need the last, gentle part of a run
        recipe = replace(recipe, crop_until=0.0, free_norms_until=0.0)
    camera = network.layout.camera
    source: Source = SimbaSource(run.data, robot, camera) if run.data else Simulated(World(robot), camera)
    budget = recipe.budget if run.minutes is None and run.frames is None else (run.minutes, run.frames)
    with _device(run.device) as device:
        first = not distributed.is_initialized() or distributed.get_rank() == 0
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = Optimiser(network, recipe.muon)
        shots = source.validation(run.validation_frames) if first else []
        before = validate(network, shots, len(robot.names)) if known and first else math.inf
        identity = {
            "keypoints": [[k.name, k.link, list(k.offset)] for k in robot.keypoints],
            "architecture": run.architecture,
            "starting model": start.history if start else None,
            "kind of data": "SimBa" if run.data else "simulated",
        }
        progress = checkpoint.Progress(identity)
        if saved.exists():
            progress = checkpoint.resume(saved, network, optimiser, identity)
        saved.parent.mkdir(parents=True, exist_ok=True)
        if first:
            origin = f"frame {progress.frames:,}" if progress.steps else start.folder if start else "scratch"
            print(f"Training {robot.name} on {device} from {origin}. Keypoints: {', '.join(robot.names)}", flush=True)

        def report(loss: float) -> str:
            error, minutes = validate(network, shots, len(robot.names)), progress.seconds / 60
            progress.curve.append({"frames": progress.frames, "minutes": minutes, "loss": loss, "validation_cm": error})
            checkpoint.write(saved, network, optimiser, progress)
            write_curves(saved.parent, progress.curve)
            return f"{minutes:5.1f} min  {progress.frames:>10,} frames  loss {loss:.4g}  validation {error:.2f} cm"

        batch = run.batch or (recipe.gpu_batch if device.type == "cuda" else recipe.cpu_batch)
        limits = Budget(60 * (budget[0] or math.inf), budget[1] or math.inf)
        loop = Loop(network, optimiser, recipe, source, limits, batch, _GENTLE if known else 1.0, run.seed)
        loop.run(progress, report, run.checkpoint_seconds)
    if not first:
        return
    history, after = list(start.history) if start else [], progress.curve[-1]["validation_cm"]
    if start and after > _WORTHWHILE * before:
        print(f"The new weights are not clearly better ({after:.2f} against {before:.2f} cm), so the old are kept.")
        _take_weights(network, robot, start)
    else:
        history.append(
            f"Trained for {robot.name} {'from the weights above' if start else 'from scratch'} on {progress.frames:,} "
            f"{identity['kind of data']} frames, in {progress.seconds / 60:.1f} minutes on {device.type}, to an ADD of "
            f"{after:.2f} cm on {len(shots)} validation frames of the same kind"
            + (f", from {before:.2f} cm." if known else ".")
        )
    verdict = export(network, run.architecture, robot, history, run.out)
    saved.unlink()
    print(f"Wrote {run.out}. {verdict}")


def _starting_model(run: Run, robot: Robot) -> Model | None:
    """What `--init` names, or else the shipped model of this robot or of the one nearest in size."""
    if run.init == "none":
        return None
    models = [Model.load(name) for name in ([run.init] if run.init else resources.shipped("models", "*"))]
    fitting = [model for model in models if model.architecture == run.architecture]
    if run.init and not fitting:
        raise ModelError(f"{run.init} is a {models[0].architecture} network, and cannot start a {run.architecture} one")

    def distance(model: Model) -> tuple[bool, float]:
        return model.robot.keypoints != robot.keypoints, abs(model.robot.camera_distance[1] - robot.camera_distance[1])

    return min(fitting, key=distance, default=None)


def _take_weights(network: Network, robot: Robot, start: Model) -> bool:
    """Copy the weights, the output layers only if they mean the same; return whether they do."""
    same = (start.robot.keypoints, start.robot.kinematics.joints) == (robot.keypoints, robot.kinematics.joints)
    trained = catalogue.load(start.architecture, len(start.robot.keypoints), start.folder / WEIGHTS)
    kept = {name: tensor for name, tensor in trained.state_dict().items() if same or "_out" not in name}
    network.load_state_dict(kept, strict=False)
    return same


@contextmanager
def _device(choice: str) -> Iterator[torch.device]:
    """This process's device, joined to the others if torchrun started it."""
    if choice == "cuda" and not torch.cuda.is_available():
        raise DeviceError("--device cuda was asked for, but torch sees no GPU")
    device = torch.device("cpu")
    if choice != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= torch.cuda.device_count():
            raise DeviceError(f"there are more processes than the {torch.cuda.device_count()} GPU(s) that torch sees")
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()

"""From a robot description to a model folder."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import distributed

from dspdh_ros.errors import DeviceError, DspdhError, ModelError
from dspdh_ros.evaluation.error_fit import write_error_model
from dspdh_ros.inference.folder import MANIFEST
from dspdh_ros.networks import catalogue
from dspdh_ros.training import checkpoint
from dspdh_ros.training.curves import write_curves
from dspdh_ros.training.export import export
from dspdh_ros.training.loop import Budget, Loop, validate
from dspdh_ros.training.optimiser import Optimiser
from dspdh_ros.training.recipes import RECIPES, Recipe
from dspdh_ros.training.simba_source import SimbaSource
from dspdh_ros.training.start import starting_model, take_error_model, take_weights
from dspdh_ros.training.subject import TrainingTarget

_CLEAR_GAIN = 0.95
"""New weights must bring the validation error to this share of the old ones'. A smaller gain may be chance."""
_SAME_ROBOT_RATE = 0.05
"""The factor on the learning rate for weights that were trained for this robot."""
_RELATED_RATE = 0.4
"""The factor on the learning rate for weights that find much the same points on other arms."""
_TRAINED_PER_MEASURED = 100
"""The keypoints' spread is measured on one frame for this many frames of training."""
_FEWEST_MEASURED, _MOST_MEASURED = 50, 1000
"""Fewer frames give too few peaks for a fit."""


@dataclass(frozen=True)
class Run:
    """The options of `dspdh train`."""

    robot: str
    out: Path
    architecture: str
    init: str | None
    retrain: bool
    minutes: float | None
    frames: int | None
    data: Path | None
    batch: int | None
    device: str
    seed: int
    validation_frames: int
    checkpoint_seconds: float


def train(run: Run) -> None:
    """Train a network, or resume from the checkpoint in `run.out`, and export it."""
    saved = run.out / "training" / "checkpoint.safetensors"
    _check_output_folder(run.out, saved)
    subject = TrainingTarget.named(run.robot)
    if run.data and not subject.robot:
        raise DspdhError("the general network is trained on the simulator alone: leave out --data")
    torch.manual_seed(run.seed)
    network = catalogue.build(run.architecture, len(subject.channels))
    recipe = RECIPES[run.architecture]
    start = starting_model(run.init, run.architecture, subject)
    related = start is not None and take_weights(network, subject, start)
    known = start is not None and subject.is_known_to(start)
    fine_tuning = known and not run.retrain
    if fine_tuning:  # Such weights need only the last phase of a run: whole images, with BatchNorm frozen.
        recipe = replace(recipe, crop_until=0.0, free_norms_until=0.0)
    camera = network.layout.camera
    source = SimbaSource(run.data, subject.robot, camera) if run.data and subject.robot else subject.simulated(camera)
    budget = recipe.budget if run.minutes is None and run.frames is None else (run.minutes, run.frames)
    with _device(run.device) as device:
        first = not distributed.is_initialized() or distributed.get_rank() == 0
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = Optimiser(network, recipe.muon)
        shots = source.validation(run.validation_frames) if first else []
        before = validate(network, shots, len(subject.published)) if known and first else math.inf
        identity = {
            "keypoints": subject.channels,
            "architecture": run.architecture,
            "--init": run.init,
            "--retrain": run.retrain,
            checkpoint.STARTING_HISTORY: start.history if start else None,
            "kind of data": "SimBa" if run.data else "simulated",
        }
        progress = checkpoint.Progress(identity)
        if saved.exists():
            progress = checkpoint.resume(saved, network, optimiser, identity)
        saved.parent.mkdir(parents=True, exist_ok=True)
        if first:
            origin = f"frame {progress.frames:,}" if progress.steps else start.folder if start else "scratch"
            print(
                f"Training {subject.name} on {device} from {origin}. Keypoints: {', '.join(subject.published)}",
                flush=True,
            )

        def report(loss: float) -> str:
            error = validate(network, shots, len(subject.published))
            minutes = progress.seconds / 60
            progress.curve.append({"frames": progress.frames, "minutes": minutes, "loss": loss, "validation_cm": error})
            checkpoint.write(saved, network, optimiser, progress)
            write_curves(saved.parent, progress.curve)
            return f"{minutes:5.1f} min  {progress.frames:>10,} frames  loss {loss:.4g}  validation {error:.2f} cm"

        batch = run.batch or (recipe.gpu_batch if device.type == "cuda" else recipe.cpu_batch)
        limits = Budget(60 * (budget[0] or math.inf), budget[1] or math.inf)
        rate = _SAME_ROBOT_RATE if fine_tuning else _RELATED_RATE if related else 1.0
        loop = Loop(network, optimiser, recipe, source, limits, batch, rate, run.seed)
        loop.run(progress, report, run.checkpoint_seconds)
    if not first:
        return
    after = progress.curve[-1]["validation_cm"]
    history = progress.history(
        subject.name,
        f" on {_hardware(device, recipe)}, to an ADD of {after:.2f} cm "
        + f"on {len(shots)} validation frames of the same kind"
        + (f", from {before:.2f} cm" if known else "")
        + f". The command was `{_command(run)}`",
    )
    kept = start if after > _CLEAR_GAIN * before else None
    if kept:
        print(f"The new weights are not clearly better ({after:.2f} against {before:.2f} cm), so the old are kept.")
        take_weights(network, subject, kept)
        history = kept.history
    verdict = export(network, run.architecture, subject, history, run.out)
    saved.unlink()
    print(f"Wrote {run.out}. {verdict}", flush=True)
    if not (kept and take_error_model(kept, run.out)):
        print(_fit_errors(run, progress.frames))


def _check_output_folder(out: Path, saved: Path) -> None:
    """Refuse a folder that holds anything but an unfinished run, whose checkpoint is `saved`."""
    if (out / MANIFEST).exists() and not saved.exists():
        raise ModelError(f"{out} already holds a model: to train on from it, use --init {out} and a new --out")
    if out.exists() and not saved.parent.exists() and (out.is_file() or any(out.iterdir())):
        raise DspdhError(f"{out} is not empty: choose a new folder for --out")


def _fit_errors(run: Run, trained_frames: int) -> str:
    """Fit the keypoints' spread, on more frames after a longer run, and return a message. A model works without it."""
    frames = min(trained_frames // _TRAINED_PER_MEASURED, _MOST_MEASURED)
    cause = "the run was short"
    if frames >= _FEWEST_MEASURED:
        try:
            return write_error_model(str(run.out), frames, run.seed)
        except ModelError as error:
            cause = str(error)
    return f"No error model was fitted ({cause}), so a shipped one is used. To fit one: dspdh fit {run.out}"


def _hardware(device: torch.device, recipe: Recipe) -> str:
    """What a run trained on, for its history."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    repeats = recipe.repeats(device)
    return name + (f" (counting each of a frame's {repeats} uses)" if repeats > 1 else "")


def _command(run: Run) -> str:
    """The run's command line, without the folders of the machine that it ran on."""
    options = {
        "preset": None if run.architecture == "compact" else run.architecture,
        "init": run.init and Path(run.init).name,
        "data": run.data and run.data.name,
        "minutes": run.minutes and f"{run.minutes:g}",
        "frames": run.frames,
        "batch": run.batch,
        "seed": run.seed,
        "validation-frames": run.validation_frames,
    }
    given = [f"--{name} {value}" for name, value in options.items() if value] + ["--retrain"] * run.retrain
    return " ".join(["dspdh train", Path(run.robot).name, *given, "--out FOLDER"])


@contextmanager
def _device(choice: str) -> Iterator[torch.device]:
    """Choose this process's device, and join the process group if torchrun started it."""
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
        if distributed.is_initialized():
            # A process that exits straight after its last exchange can abort, and torchrun then ends the first one too.
            distributed.barrier()
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()

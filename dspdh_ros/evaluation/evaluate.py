"""Replaying recordings through the estimator, and scoring it."""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dspdh_ros import resources
from dspdh_ros.allocator import keep_freed_memory
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimator import Estimator
from dspdh_ros.evaluation.gallery import WORST, Gallery
from dspdh_ros.evaluation.metrics import Metrics
from dspdh_ros.evaluation.stages import STAGES, Stages
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.pose import Pose
from dspdh_ros.recordings.recording import ReadOptions, Truth
from dspdh_ros.recordings.replay import Replay
from dspdh_ros.recordings.sources import open_recording
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.settings import Settings

_WORTH_A_PROCESS = 300
"""Frames; starting a process takes as long as this many."""


@dataclass(frozen=True)
class Job:
    """What to do with each recording."""

    settings: Settings
    options: ReadOptions
    stages: bool = False
    gallery: bool = False

    @property
    def final(self) -> str:
        """The name of the estimator's own stage."""
        return "keypoints" if self.settings.keypoints_only else "tracking"


@dataclass
class Result:
    """Of one recording."""

    source: str
    metrics: dict[str, Metrics]
    damage: str | None = None
    moments: list[dict[str, Any]] = field(default_factory=list)
    worst: list[dict[str, Any]] = field(default_factory=list)


@cache
def _estimator(settings: Settings) -> Estimator:
    return Estimator(**asdict(settings))


def _independent(truth: Truth, pose: Pose, robot: Robot) -> Truth:
    """A recording's truth comes from its encoders, so it cannot score what the pose took from them."""
    if not pose.encoders_used.any():
        return truth
    moved = robot.shifted_by(pose.encoders_used)[: len(truth.keypoints), None]
    positions = np.where(pose.encoders_used, np.nan, truth.positions)
    return truth._replace(keypoints=np.where(moved, np.nan, truth.keypoints), positions=positions)


def _score(job: Job, path: Path) -> Result:
    estimator = _estimator(job.settings)
    if job.stages and estimator.model.general:
        raise DspdhError("--stages scores a robot's own network, and this one has none: see `dspdh train`")
    robot, stages = estimator.robot, Stages(estimator) if job.stages else None
    metrics = {name: Metrics(robot) for name in (*(STAGES if stages else ()), job.final)}
    with open_recording(path, job.options) as recording:
        gallery = Gallery(estimator, recording.count) if job.gallery else None
        replay = Replay(recording, Pipeline(estimator), truth=True)
        frames = tqdm(replay, path.name, recording.count, False, unit="frame", disable=None)
        for number, ((frame, pose, _, _), recorded) in enumerate(frames):
            truth = recorded and _independent(recorded, pose, robot)
            good, actual = isinstance(frame, Frame), truth.keypoints[: len(robot.names)] if truth else None
            in_view, seconds = (
                np.zeros(len(robot.names), bool),
                sum(estimator.stopwatch.laps.values()) if good else None,
            )
            if isinstance(frame, Frame) and actual is not None:
                in_view = frame.camera.sees(actual)
            errors = metrics[job.final].add(pose, truth, in_view, seconds)
            if stages:
                poses = stages(frame, pose) if isinstance(frame, Frame) else dict.fromkeys(STAGES, pose)
                for name in STAGES:
                    metrics[name].add(poses[name], truth, in_view, None)
            if gallery and isinstance(frame, Frame):
                gallery.add(number, frame, pose, actual, errors, in_view)
        replay.require_encoders()
        return Result(str(path), metrics, recording.damage, *(gallery.result(path.name) if gallery else ([], [])))


def evaluate(paths: list[Path], job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures, pooled and by recording and stage; and what the report shows of single frames."""
    counts, began = [], time.perf_counter()
    for path in paths:  # a wrong source is refused before any work is done
        with open_recording(path, job.options) as recording:
            counts.append(recording.count)
    processes = min(len(paths), resources.cores()) if sum(counts) - max(counts) > _WORTH_A_PROCESS else 1
    if processes == 1:
        results = [_score(job, path) for path in paths]
    else:
        shared = replace(
            job, settings=replace(job.settings, threads=job.settings.threads or resources.cores() // processes)
        )
        with ProcessPoolExecutor(processes, get_context("spawn"), keep_freed_memory, (128,)) as pool:
            results = list(pool.map(partial(_score, shared), paths))
    recordings = [{"source": r.source, "damage": r.damage, **r.metrics[job.final].summary()} for r in results]
    pooled = results[0].metrics
    for result in results[1:]:
        for name, metrics in pooled.items():
            metrics.merge(result.metrics[name])
    stages = {name: metrics.summary() for name, metrics in pooled.items()}
    speed = sum(counts) / (time.perf_counter() - began)
    figures = {
        "model": job.settings.model,
        **stages[job.final],
        "frames_per_second": speed,
        "stages": stages,
        "recordings": recordings,
    }
    worst = sorted((case for result in results for case in result.worst), key=lambda case: -case["badness"])[:WORST]
    return figures, {"moments": [moment for result in results for moment in result.moments], "worst": worst}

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
from dspdh_ros.cell import Cell
from dspdh_ros.cell_file import CellFile
from dspdh_ros.errors import DspdhError
from dspdh_ros.evaluation.gallery import WORST, Gallery
from dspdh_ros.evaluation.metrics import Metrics
from dspdh_ros.evaluation.stages import STAGES, Stages
from dspdh_ros.geometry import Array, apply, rotation_between
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.pose import Pose
from dspdh_ros.recordings.cell_recording import CellItem, CellRecording
from dspdh_ros.recordings.recording import ReadOptions, Truth
from dspdh_ros.recordings.replay import Replay
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.settings import Settings

_WORTH_A_PROCESS = 300
"""Starting a process takes as long as scoring this many frames."""


@dataclass(frozen=True)
class Job:
    """What to do with each recording."""

    file: CellFile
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
    """The scores of one robot in one recording."""

    source: str
    metrics: dict[str, Metrics]
    damage: str | None = None
    moments: list[dict[str, Any]] = field(default_factory=list)
    worst: list[dict[str, Any]] = field(default_factory=list)
    no_truth: str = ""
    """Why the recording has no ground truth."""
    cameras: dict[str, dict[str, float]] = field(default_factory=dict)
    """The errors of the cameras' poses at the end of the recording."""


@cache
def _cell(file: CellFile, settings: Settings) -> Cell:
    return Cell(file, **asdict(settings))


def _independent(truth: Truth, pose: Pose, robot: Robot) -> Truth:
    """A recording's truth comes from its encoders, so it cannot score what the pose took from them."""
    if not pose.encoders_used.any():
        return truth
    moved = robot.keypoints_moved_by(pose.encoders_used)[: len(truth.keypoints), None]
    positions = np.where(pose.encoders_used, np.nan, truth.positions)
    return truth._replace(keypoints=np.where(moved, np.nan, truth.keypoints), positions=positions)


class _Scorer:
    """Scores one robot in one recording."""

    def __init__(self, job: Job, cell: Cell, index: int, count: int) -> None:
        self._job, self._index = job, index
        self._robot, estimator = cell.robots[index], cell.estimators[index]
        if job.stages and (estimator.model.general or cell.file.is_named):
            raise DspdhError("--stages scores a robot's own network with one camera: drop --cell, or see `dspdh train`")
        self._stages = Stages(estimator, cell.calibrations[0]) if job.stages else None
        self.metrics = {name: Metrics(self._robot) for name in (*(STAGES if job.stages else ()), job.final)}
        self.gallery = Gallery(estimator, count) if job.gallery else None
        self._in_view: dict[int, Array] = {}
        """The keypoints inside each camera's latest image."""

    def add(self, number: int, outcome: Outcome, item: CellItem) -> None:
        frame, robot = outcome.frame, self._robot
        pose, truth = outcome.poses[self._index], item.truths[self._index]
        if truth:
            truth = _independent(truth, pose, robot)
        in_view = np.zeros(len(robot.names), bool)
        if isinstance(frame, Frame) and truth:
            self._in_view[outcome.camera] = frame.camera.sees(truth.keypoints[: len(robot.names)])
            in_view = np.any(list(self._in_view.values()), axis=0)
        if truth and outcome.camera:
            moved = np.full((4, 4), np.nan) if item.first_from_camera is None else item.first_from_camera
            truth = Truth(apply(moved, truth.keypoints), truth.positions, moved @ truth.camera_from_base)
        seconds = outcome.seconds if isinstance(frame, Frame) else None
        errors = self.metrics[self._job.final].add(pose, truth, in_view, seconds)
        if self._stages:
            poses = self._stages(frame, pose) if isinstance(frame, Frame) else dict.fromkeys(STAGES, pose)
            for name in STAGES:
                self.metrics[name].add(poses[name], truth, in_view, None)
        if self.gallery and isinstance(frame, Frame) and outcome.camera == 0:
            self.gallery.add(
                number, frame, pose, truth.keypoints[: len(robot.names)] if truth else None, errors, in_view
            )


def _score(job: Job, path: Path) -> list[Result]:
    true_cameras = {}
    with CellRecording(path, job.file, job.options) as recording:
        cell = _cell(recording.file, job.settings)
        scorers = [_Scorer(job, cell, index, recording.count) for index in range(len(cell.robots))]
        replay = Replay(recording, Pipeline(cell), scoring=True)
        progress = tqdm(replay, desc=path.name, total=recording.count, leave=False, unit="frame", disable=None)
        for number, (outcome, item) in enumerate(progress):
            for scorer in scorers:
                scorer.add(number, outcome, item)
            if item.first_from_camera is not None:
                true_cameras[cell.camera_names[item.camera]] = item.first_from_camera
        replay.require_inputs()
        cameras = {
            name: {
                "position_error_cm": 100 * float(np.linalg.norm((found - true)[:3, 3])),
                "rotation_error_deg": float(np.degrees(np.linalg.norm(rotation_between(found, true)))),
            }
            for name, true in true_cameras.items()
            if (found := cell.camera_poses[name]) is not None
        }
        return [
            Result(
                str(path),
                scorer.metrics,
                recording.damage,
                *(scorer.gallery.result() if scorer.gallery else ([], [])),
                state.why_no_camera_pose(item.frame.origin) if state else "",
                cameras,
            )
            for scorer, state in zip(scorers, recording.states, strict=True)
        ]


def evaluate(paths: list[Path], job: Job) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """For each robot: the figures, pooled and by recording and stage; and what the report shows of single frames."""
    began = time.perf_counter()
    counts = []
    for path in paths:  # A wrong source is refused before any work is done.
        with CellRecording(path, job.file, job.options) as recording:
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
    speed = sum(counts) / (time.perf_counter() - began)
    return [_pooled(job, robot.model, speed, own) for robot, *own in zip(job.file.robots, *results, strict=True)]


def _pooled(job: Job, model: str, speed: float, results: list[Result]) -> tuple[dict[str, Any], dict[str, Any]]:
    recordings = [
        {"source": r.source, "damage": r.damage, "cameras": r.cameras, **r.metrics[job.final].summary()}
        for r in results
    ]
    pooled = results[0].metrics
    for result in results[1:]:
        for name, metrics in pooled.items():
            metrics.merge(result.metrics[name])
    stages = {name: metrics.summary() for name, metrics in pooled.items()}
    figures = {
        "model": model,
        "encoders": job.settings.encoders,
        **stages[job.final],
        "frames_per_second": speed,
        "stages": stages,
        "recordings": recordings,
    }
    figures["no_truth"] = "" if figures["frames_scored"] else results[0].no_truth
    names = [Path(result.source).name for result in results]
    if len(set(names)) < len(names) or not all(names):
        names = [result.source for result in results]
    named = list(zip(names, results, strict=True))
    cases = [case | {"source": name} for name, result in named for case in result.worst]
    return figures, {
        "timelines": [{"source": name, "moments": result.moments} for name, result in named if result.moments],
        "worst": sorted(cases, key=lambda case: case["badness"], reverse=True)[:WORST],
    }

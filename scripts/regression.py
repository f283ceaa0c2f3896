"""Runs the estimator on seeded simulations, and compares each figure with the one in scripts/regression.json."""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dspdh_ros import Camera, Estimator
from dspdh_ros.evaluation.metrics import Metrics
from dspdh_ros.geometry import Array
from dspdh_ros.inference.model import Model
from dspdh_ros.recordings.recording import Truth
from dspdh_ros.robot.importer import import_robot
from dspdh_ros.simulation.simulator import Simulator

FROZEN = Path(__file__).with_suffix(".json")


class Case(NamedTuple):
    """A recording of `frames` frames for each seed."""

    model: str
    protocol: str
    sensor: str
    seeds: range
    frames: int
    speed: float = 1.0
    """Times the robot's usual speed."""
    other_robot: str = ""
    """Stands there in place of the model's, so that any pose is a false one."""
    faults: tuple[tuple[str, Any], ...] = ()
    """Arguments of `Simulator`, by which the camera and the robot differ from their files."""


SHORT_FOCAL = (("focal_error", -0.04),)
DRESSED = ("hose", True), ("joint_error", 0.002)
CASES = {
    "baxter stills, time of flight": Case("baxter", "stills", "kinect2", range(100, 101), 80),
    "baxter stills, structured light": Case("baxter", "stills", "kinect1", range(101, 102), 60),
    "baxter stills, stereo": Case("baxter", "stills", "realsense", range(102, 103), 80),
    "baxter hard, time of flight": Case("baxter", "hard", "kinect2", range(103, 104), 150),
    "baxter anywhere": Case("baxter", "anywhere", "kinect2", range(104, 105), 60),
    "baxter moving": Case("baxter", "moving", "kinect2", range(6), 60),
    "baxter moving, stereo": Case("baxter", "moving", "realsense", range(110, 114), 50),
    "baxter fast": Case("baxter", "moving", "kinect2", range(120, 123), 50, speed=3),
    "baxter person": Case("baxter", "person", "kinect2", range(130, 134), 100),
    "xarm7 stills, time of flight": Case("xarm7", "stills", "kinect2", range(200, 201), 80),
    "xarm7 stills, stereo": Case("xarm7", "stills", "realsense", range(201, 202), 80),
    "xarm7 stills, coarse stereo": Case("xarm7", "stills", "realsense_aligned", range(202, 203), 80),
    "xarm7 hard, time of flight": Case("xarm7", "hard", "kinect2", range(203, 204), 150),
    "xarm7 hard, stereo": Case("xarm7", "hard", "realsense", range(204, 205), 150),
    "xarm7 anywhere": Case("xarm7", "anywhere", "kinect2", range(205, 206), 80),
    "xarm7 moving": Case("xarm7", "moving", "kinect2", range(210, 216), 60),
    "xarm7 moving, coarse stereo": Case("xarm7", "moving", "realsense_aligned", range(220, 224), 50),
    "xarm7 fast": Case("xarm7", "moving", "kinect2", range(230, 234), 50, speed=4),
    "xarm7 person": Case("xarm7", "person", "kinect2", range(240, 244), 100),
    "xarm7, focal length 4% short": Case("xarm7", "moving", "kinect2", range(250, 253), 40, faults=SHORT_FOCAL),
    "baxter, focal length 4% short": Case("baxter", "moving", "kinect2", range(140, 143), 40, faults=SHORT_FOCAL),
    "xarm7, matched stereo": Case("xarm7", "moving", "realsense_matched", range(260, 263), 40),
    "ur5 moving": Case("ur5", "moving", "kinect2", range(400, 403), 40),
    "ur5, stereo, with a hose": Case("ur5", "moving", "realsense", range(410, 413), 40, faults=DRESSED),
    "panda, stereo, focal length 4% short": Case(
        "panda", "moving", "realsense", range(420, 423), 40, faults=SHORT_FOCAL
    ),
    "baxter, but an xarm7 is there": Case("baxter", "stills", "kinect2", range(300, 301), 30, other_robot="xarm7"),
    "xarm7, but a baxter is there": Case("xarm7", "stills", "realsense", range(301, 302), 30, other_robot="baxter"),
    "xarm7, but a panda is there": Case("xarm7", "stills", "realsense", range(302, 303), 40, other_robot="panda"),
    "xarm7, but a ur5 is there": Case("xarm7", "moving", "realsense", range(303, 307), 30, other_robot="ur5"),
}

TOLERANCES = {
    "add_cm": 0.02,
    "reported": -0.01,
    "over_5cm": 0.002,
    "within_bounds": -0.01,
    "angle_error_deg": 0.05,
    "angles_reported": -0.01,
    "false_poses": 0,
}
"""A figure fails if it is worse by 10% and also by this much. The sign says which way is worse."""

SimulatedImage = tuple[float, Array, Camera, Truth]


def film(case: Case) -> Iterator[SimulatedImage]:
    robot = import_robot(case.other_robot) if case.other_robot else Model.load(case.model).robot
    for number, seed in enumerate(case.seeds):
        simulator = Simulator(robot, case.sensor, seed, 30 / case.speed, parallel=False, **dict(case.faults))
        for moment in simulator.film(case.protocol, case.frames):
            scene = moment.scene
            truth = Truth(simulator.world.keypoints(scene)[: len(robot.names)], scene.positions, scene.camera_from_base)
            yield 1e4 * number + moment.seconds / case.speed, moment.depth, simulator.camera, truth


@cache
def estimator_of(model: str) -> Estimator:
    return Estimator(model, device="cpu", cpu_precision="fp32")


def measure(case: Case, shots: Iterable[SimulatedImage]) -> dict[str, float]:
    estimator, seconds, found = estimator_of(case.model).fork(), [], 0
    robot, metrics, worst, worst_angle, bounds = estimator.robot, Metrics(estimator.robot), [0.0], [0.0], []
    for stamp, depth, camera, truth in shots:
        began = time.perf_counter()
        pose = estimator.estimate(depth, camera, stamp)
        seconds.append(time.perf_counter() - began)
        if case.other_robot or np.isnan(truth.keypoints).all():
            found += pose.status == "tracking"
            continue
        metrics.add(pose, truth, camera.sees(truth.keypoints), None)
        worst += list(np.linalg.norm(pose.keypoints - truth.keypoints, axis=1))
        worst_angle += list(abs(robot.kinematics.wrapped(pose.joint_positions - truth.positions)))
        bounds += list(pose.uncertainty[pose.known])
    figures = {key: value for key, value in metrics.summary().items() if key in TOLERANCES and value is not None}
    if bounds:
        figures["median_bound_cm"], figures["worst_cm"] = 100 * np.median(bounds), 100 * np.nanmax(worst)
        figures["worst_angle_deg"] = np.degrees(np.nanmax(worst_angle))
    figures |= {"false_poses": found, "mean_ms": 1000 * np.mean(seconds)}
    return {key: round(float(value), 4) for key, value in figures.items()}


def regressions(figures: dict[str, float], frozen: dict[str, float]) -> list[str]:
    """The figures that have become worse."""
    worse = []
    for key, tolerance in TOLERANCES.items():
        if key in frozen and key in figures:
            change = (figures[key] - frozen[key]) * (-1 if tolerance < 0 else 1)
            if change > max(0.1 * frozen[key], abs(tolerance)):
                worse.append(f"{key} was {frozen[key]:g}")
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    parser.add_argument("--freeze", action="store_true", help="store the figures as the ones to keep")
    arguments = parser.parse_args()
    frozen, failed = json.loads(FROZEN.read_text()) if FROZEN.exists() else {}, False
    for name, case in CASES.items():
        if all(word in name for word in arguments.words):
            figures = measure(case, film(case))
            worse = regressions(figures, frozen.get(name, {}))
            print(f"{name}: {', '.join(f'{key} {value:g}' for key, value in figures.items())}", flush=True)
            print(*(f"    WORSE: {line}\n" for line in worse), sep="", end="")
            frozen[name], failed = figures, failed or bool(worse)
    if arguments.freeze:
        rows = ",\n".join(f" {json.dumps(name)}: {json.dumps(figures)}" for name, figures in frozen.items())
        FROZEN.write_text(f"{{\n{rows}\n}}\n")
    return int(failed and not arguments.freeze)


if __name__ == "__main__":
    sys.exit(main())

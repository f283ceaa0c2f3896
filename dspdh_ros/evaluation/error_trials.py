"""Simulated trials of a model, in which the truth is known: the data that its error model is fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.detection.detector import Detector
from dspdh_ros.estimation.caution import signs
from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.priors import SCALE_SPREAD, Supplied
from dspdh_ros.estimation.scale import ScaleEstimate
from dspdh_ros.geometry import Array, rigid
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import Runtime
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.scene import Scene
from dspdh_ros.simulation.sensor import Sensor, filtered
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.stopwatch import Stopwatch
from dspdh_ros.tracking.assessment import MAX_ANGLE_BOUND, assess
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.track import Observation, start_track
from dspdh_ros.tracking.voter import Voter

_DEVICES = ("kinect2", "realsense_aligned", "realsense", "kinect2", "kinect1", "realsense_aligned", "zed")
_CALIBRATION_ERROR = 0.0015
"""The standard deviation of the depth scale of a camera that is calibrated well."""
_FILTERED_SHARE = 0.3
"""Of the stereo cameras, whose driver smooths the depth."""
_POSED_SHARE = 0.3
"""Of the frames that are also searched with encoders, by voting."""
_RIGHT, _WRONG = 0.04, 0.12
"""A fit is right if most keypoints are within the first, in metres, and wrong if most are beyond the second."""


class TrueFit(NamedTuple):
    """What the bounds of one right fit rest on, and its actual errors. An error is NaN where a rival or a
    contradiction already withholds the value."""

    depth_information: Array
    keypoint_information: Array
    supplied_information: Array
    jacobians: Array
    """Of the published keypoints."""
    point_features: Array
    point_errors: Array
    angle_features: Array
    angle_errors: Array
    noise: float
    distance: float
    scale: ScaleEstimate
    true_scale: float
    nominal_scale: bool


@dataclass
class Trials:
    """What many frames gave."""

    peaks: list[tuple[float, float]] = field(default_factory=list)
    """The height of a peak, and its error in metres at the network's own scale."""
    verdicts: list[tuple[dict[str, float], bool]] = field(default_factory=list)
    """A fit's features, and whether it was right."""
    posed_verdicts: list[tuple[dict[str, float], bool]] = field(default_factory=list)
    """The same for fits that are held to encoders."""
    fits: list[TrueFit] = field(default_factory=list)


def run_trials(
    models: list[Model], errors: ErrorModel, runtime: Runtime, others: list[Robot], seed: int, trials: Trials
) -> Iterator[None]:
    """Add one frame after another, without end. Each looks for the robot of one of `models`, which share a network.

    A third of the frames show one of the `others` instead.
    """
    finders = [Finder(Fitter(m.robot, errors, m.judged), Detector(m, errors, runtime, Stopwatch())) for m in models]
    rng, robots = np.random.default_rng([seed, 2**42]), dict.fromkeys([*(model.robot for model in models), *others])
    studios = {robot: Simulator(robot, seed=int(rng.integers(2**32)), parallel=False) for robot in robots}
    while True:
        finder = finders[rng.integers(len(finders))]
        ours = finder.fitter.robot
        rivals = [other for other in others if other.kinematics.joints != ours.kinematics.joints]
        robot = ours if rng.random() < 0.67 else rivals[rng.integers(len(rivals))]
        nothing = Supplied(np.full(len(ours.kinematics.variables), np.nan))
        simulator = studios[robot].with_device(_DEVICES[rng.integers(len(_DEVICES))])
        scene, sensor = _scene(simulator, rng)
        gain = rng.normal(0, SCALE_SPREAD if rng.random() < 0.05 else _CALIBRATION_ERROR)
        depth = simulator.shoot(0, scene, sensor).depth * np.float32(0.001 * np.exp(gain))
        observation = Observation(DepthImage.of(depth, simulator.camera), 0.0, nothing)
        points = robot.locate(simulator.world.link_poses(scene))
        # A scan tries views that are better and worse, and a look-alike gets the same chances as the robot.
        sight = points.mean(0) / np.linalg.norm(points.mean(0))
        roll = rigid(sight * rng.choice((0, np.pi / 2, np.pi), p=(0.7, 0.15, 0.15)))
        up = (roll @ scene.camera_from_base)[:3, :3] @ robot.network_up
        aimed = finder.scan.focused(points * rng.uniform(0.9, 1.1), up)
        truth = points if robot is ours and len(scene.links) else None
        found: list[Explanation] = []
        for view in (finder.scan.turned(), aimed):
            found += finder.explanations(observation, view, found)
        true_scale = sensor.disparity_bias[0] * float(points[:, 2].mean()) - gain
        for explanation in found:
            right = _is_right(explanation.fit, truth, true_scale)
            if right is not None:
                trials.verdicts.append((explanation.fit.features(explanation.fit.agreement), right))
            if right and truth is not None:
                _record(trials, explanation, observation, truth, scene, true_scale, finder.scan.scale)
        if rng.random() < _POSED_SHARE:
            positions = scene.positions if robot is ours else studios[ours].world.motion.working_pose(rng)
            posed = replace(observation, offered=Supplied(positions))
            fits = finder.posed_fits(posed, Voter(finder.fitter).bases(posed)[:4])
            verdicts = {_is_right(fit, truth, true_scale): fit for fit in reversed(fits)}
            trials.posed_verdicts += [
                (fit.features(0.0), right) for right, fit in verdicts.items() if right is not None
            ]
        yield


def _scene(simulator: Simulator, rng: np.random.Generator) -> tuple[Scene, Sensor]:
    kind, world = rng.choice(3, p=(0.45, 0.4, 0.15)), simulator.world
    scene = world.scene_from_any_view(rng) if kind == 2 else world.random_scene(rng, hard=kind == 1)
    scene, sensor = world.with_backdrop(rng, scene) if rng.random() < 0.2 else scene, simulator.sensor(harsh=kind == 1)
    is_stereo = sensor.blur > 0
    return scene, filtered(rng, sensor) if is_stereo and rng.random() < _FILTERED_SHARE else sensor


def _is_right(fit: Fit, truth: Array | None, true_scale: float) -> bool | None:
    """None if it is neither clearly right nor clearly wrong. A camera's bias does not make a fit the wrong one."""
    truths, count = [] if truth is None else [truth, truth * np.exp(-true_scale)], len(fit.fitter.robot.names)
    typical = min((np.median(np.linalg.norm(fit.keypoints - t, axis=1)[:count]) for t in truths), default=np.inf)
    return None if _RIGHT < typical < _WRONG else bool(typical < _WRONG)


def _record(
    trials: Trials,
    found: Explanation,
    observation: Observation,
    truth: Array,
    scene: Scene,
    true_scale: float,
    model_scale: float,
) -> None:
    fit, robot = found.fit, found.fit.fitter.robot
    count, as_read = len(robot.names), np.exp(-true_scale)
    assert fit.problem.keypoints
    points, _, heights = fit.problem.keypoints
    trials.peaks += list(zip(heights, model_scale * np.linalg.norm(points - truth * as_read, axis=1), strict=True))
    if found.evidence < 0:
        return
    track = start_track(found, observation)
    assessment, doubts = assess(track, 0), [rival.doubt for rival in track.rivals]
    kinematics, links = robot.kinematics, robot.keypoint_links[:count]
    shown = assessment.sound[links] & assessment.observable.keypoints[:count]
    angles = (
        assessment.sound[kinematics.variable_link]
        & assessment.observable.joints
        & assessment.anchored
        & kinematics.revolute
    )
    for doubt in doubts:
        shown, angles = shown & (doubt.keypoints[:count] < _RIGHT / 2), angles & (doubt.joints < MAX_ANGLE_BOUND / 2)
    of_keypoints, of_links = signs(fit, heights)
    trials.fits.append(
        TrueFit(
            fit.depth_equations[0],
            fit.keypoint_equations[0],
            fit.supplied.information,
            fit.jacobians.keypoints[:count],
            of_keypoints[:count],
            np.where(shown, np.linalg.norm(fit.keypoints - truth, axis=1)[:count], np.nan),
            of_links[kinematics.variable_link],
            np.where(angles, abs(kinematics.wrapped(fit.state.positions - scene.positions)), np.nan),
            fit.noise.patch,
            fit.distance,
            found.scale,
            true_scale,
            fit.problem.supplied.nominal_scale,
        )
    )

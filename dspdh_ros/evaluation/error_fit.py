"""Measuring how far a network's keypoints are off at each height of their peaks, on simulated frames."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

from dspdh_ros.detection.detector import Detector
from dspdh_ros.detection.scan import Scan
from dspdh_ros.errors import ModelError
from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import ERROR_MODEL, ModelFolder, open_folder
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import Runtime, open_runtime
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.invented import invent_arm
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.stopwatch import Stopwatch

_DEVICES = ("kinect2", "kinect1", "realsense", "realsense_aligned", "realsense_matched", "zed")
_DESCRIBED, _INVENTED = ("panda", "ur5"), 12
"""The arms on which the general network is measured."""
_LOWEST_PEAK, _FEWEST_PEAKS = 0.25, 100
_UPPER_QUARTILE = 2.03
"""Of the length of a vector of three standard normal numbers. The robust loss deals with the tail beyond it."""


def write_error_model(name: str, frames: int, seed: int, device: str = "auto", threads: int = 0) -> str:
    """Fit the error model of a model folder, store it there, and say what it rests on."""
    folder = open_folder(name)
    trials = _trials(folder, open_runtime(folder, device, threads, int8=False), seed)
    peaks = np.vstack(list(tqdm(islice(trials, frames), total=frames, unit="frame", disable=None)))
    heights, errors = peaks[peaks[:, 0] > _LOWEST_PEAK].T
    if len(heights) < _FEWEST_PEAKS:
        raise ModelError(
            f"{frames} frames gave {len(heights)} peaks, and {_FEWEST_PEAKS} are needed: use more frames, or train the "
            "network for longer"
        )
    source = (
        f"`dspdh fit {folder.folder.resolve().name} --frames {frames} --seed {seed}`, on simulated frames. The median "
        f"error of their {len(heights)} peaks is {100 * np.median(errors):.2f} cm."
    )
    ErrorModel(_spread(heights, errors), source).save(folder.folder / ERROR_MODEL)
    return f"Wrote {folder.folder / ERROR_MODEL}. {source}"


def _trials(folder: ModelFolder, runtime: Runtime, seed: int) -> Iterator[Array]:
    """For each frame, without end: a row for each peak, with its height and its error at the network's own scale."""
    rng = np.random.default_rng([seed, 2**43])
    if folder.robot:
        models = [Model.load(folder.folder)]
    else:
        arms = [*map(load_robot, _DESCRIBED), *(invent_arm(rng) for _ in range(_INVENTED))]
        models = [Model.of(arm, folder) for arm in arms]
    # The error model that is being replaced may be damaged, and nothing here needs it.
    detectors = [Detector(model, runtime, Stopwatch(), ErrorModel([1, 0, 1], "")) for model in models]
    simulators = [Simulator(model.robot, seed=int(rng.integers(2**32)), parallel=False) for model in models]
    while True:
        index = rng.integers(len(models))
        model, simulator = models[index], simulators[index].with_device(_DEVICES[rng.integers(len(_DEVICES))])
        moment = next(simulator.film("hard" if rng.random() < 0.5 else "stills", 1))
        if not len(moment.scene.links):
            continue
        truth, up = (
            simulator.world.keypoints(moment.scene),
            moment.scene.camera_from_base[:3, :3] @ model.robot.network_up,
        )
        view = Scan(model).focused(truth * rng.uniform(0.9, 1.1), up)
        sets = detectors[index].detect(DepthImage.of(moment.depth, simulator.camera), view)[:1]
        rows = [(found.heights, model.scale * np.linalg.norm(found.points - truth, axis=1)) for found in sets]
        yield np.transpose(rows[0]) if rows else np.empty((0, 2))


def _spread(heights: Array, errors: Array) -> list[float]:
    """By quantile regression on the errors' logarithms, with a smoothed pinball loss."""
    units, model = np.array([0.01, 0.1, 1.0]), ErrorModel([], "")

    def loss(x: Array) -> float:
        bounds = _UPPER_QUARTILE * replace(model, keypoint_spread=list(x * units)).spreads(heights)
        excess = np.log((errors + 1e-5) / bounds)
        return float(np.mean(0.03 * np.logaddexp(0, excess / 0.03) - 0.25 * excess))

    found = minimize(loss, [0.5, 0.6, 1.0], method="L-BFGS-B", bounds=[(0.1, 5.0), (0.0, 5.0), (0.5, 3.0)]).x
    return [float(f"{value:.4g}") for value in found * units]

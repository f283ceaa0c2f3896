"""Training shots from a synthetic SimBa folder."""

from pathlib import Path

import numpy as np

from dspdh_ros.detection.view import View
from dspdh_ros.errors import RecordingError
from dspdh_ros.recordings.simba import Sample, Simba
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import BadFrame
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.training.feed import SimulatedImage, Source


class SimbaSource(Source):
    """Trains on the `train` split and validates on `val`."""

    def __init__(self, path: Path, robot: Robot, camera: Camera) -> None:
        self.camera, self._robot = camera, robot
        self._train, self._validation = Simba(path, "train"), Simba(path, "val")
        if not self._train.synthetic:
            raise RecordingError(f"{path} has no splits/ folder: the real SimBa frames are for `dspdh eval`")
        keypoints = self._shot(self._train.samples[0]).keypoints
        if missing := [name for name, point in zip(robot.names, keypoints, strict=False) if np.isnan(point[0])]:
            raise RecordingError(f"{path} has no labels for the keypoints {', '.join(missing)}")

    def draw(self, rng: np.random.Generator) -> SimulatedImage:
        return self._shot(self._train.samples[rng.integers(self._train.count)])

    def validation(self, count: int) -> list[SimulatedImage]:
        samples = self._validation.samples
        return [self._shot(sample) for sample in samples[:: max(len(samples) // count, 1)][:count]]

    def _shot(self, sample: Sample) -> SimulatedImage:
        frame, truth = self._train.item(sample, self._robot)
        if isinstance(frame, BadFrame):
            raise RecordingError(str(frame.error))
        assert truth is not None
        return SimulatedImage(View().resample(DepthImage.of(frame.depth, frame.camera), self.camera), truth.keypoints)

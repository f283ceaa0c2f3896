"""Finding out why a recording gave no pose at all, by trying the usual mistakes on a few of its frames."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dspdh_ros import resources
from dspdh_ros.calibration.intrinsics import wrong_intrinsics
from dspdh_ros.detection.detector import Detector
from dspdh_ros.estimation.depth_term import MATCHED, SEEN_THROUGH
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.inference.folder import GENERAL
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import CpuRuntime
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.robot_file import shipped_robots
from dspdh_ros.sensing.depth import MILLIMETRE, metres
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import FARTHEST, NEAREST
from dspdh_ros.stopwatch import Stopwatch
from dspdh_ros.tracking.evidence import CERTAIN, SURE
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.step import start_track

UNITS = {
    MILLIMETRE: "most drivers",
    0.0001: "RealSense D405",
    0.00025: "RealSense L515",
    0.0002: "TUM RGB-D",
    0.01: "centimetres",
}
"""The depth units in common use, in metres per count."""
_BUDGET = 1.6
"""Seconds of this thread's CPU time after which nothing more is begun. The longest step takes about 0.3 s."""
_FEW = 0.02
"""The share of the pixels that counts as almost none."""
_WORTH_FITTING, _RECOGNISED = 0.3, 0.5
"""Mean peak heights: below the first no fit is tried, and above the second the network has recognised something."""
_ROUNDS = (slice(0, 2), slice(2, 5), slice(5, 9))
"""The views of the scan that each hypothesis gets in each round."""
_CONCLUSIVE = (Reason.BAD_FRAME, Reason.FROZEN, Reason.MIRRORED, Reason.UNIDENTIFIED, Reason.CAMERA_NOT_PLACED)
"""Reasons that need no diagnosis."""


class FrameSample:
    """Keeps a few evenly spread frames of a stream of any length, at no cost but their memory."""

    def __init__(self, most: int = 4) -> None:
        self._most = most
        self._seen = 0
        self._stride = 1
        self.frames: list[Frame] = []

    def add(self, frame: Frame) -> None:
        """Offer the next frame."""
        if self._seen % self._stride == 0:
            self.frames.append(frame)
            if len(self.frames) > self._most:
                self.frames = self.frames[::2]
                self._stride *= 2
        self._seen += 1


def diagnose(frames: Sequence[Frame], estimator: Estimator, reasons: Counter[Reason] | None = None) -> str:
    """A sentence that names the model, the likeliest cause and its fix. It takes at most about two seconds."""
    name = estimator.robot.name
    commonest = reasons.most_common(1)[0][0] if reasons else Reason.NOT_FOUND
    cause = _Diagnosis(frames, estimator).cause() if frames and commonest not in _CONCLUSIVE else ""
    return f"No pose of {name}: {cause or commonest.advice.replace('the robot', name, 1)}."


class _Searcher(NamedTuple):
    """What is needed to look for one model."""

    finder: Finder
    detector: Detector


class _Diagnosis:
    """In each round, every hypothesis gets a few looks by the network, and only a promising look is fitted."""

    def __init__(self, frames: Sequence[Frame], estimator: Estimator) -> None:
        self._deadline = time.thread_time() + _BUDGET
        self._estimator = estimator
        self._own = _Searcher(estimator.finder, estimator.detector)
        self._others: dict[str, _Searcher] = {}
        self._runtimes: dict[Path, CpuRuntime] = {}
        thinned = [metres(frame.depth[::4, ::4]).ravel() for frame in frames]
        # The first frames are often blank, while the camera starts.
        self._frame = frames[
            min(range(len(frames)), key=lambda i: (np.mean(thinned[i] > 0) < _FEW, abs(i - len(frames) // 2)))
        ]
        self._pixels = np.concatenate(thinned)
        self._readings = self._pixels[self._pixels > 0]
        self._unit = self._frame.unit

    def cause(self) -> str:
        """The likeliest cause and its fix, or an empty string if nothing particular was found."""
        if len(self._readings) < _FEW * len(self._pixels):
            return "the images have almost no readings; check the lens, the camera's range and the depth topic"
        if self._in_range(1.0) < _FEW:
            return f"{self._range_text}; {self._out_of_range()}"
        # A wrong unit moves most readings out of range. Otherwise a wrong model is the commoner mistake.
        hypotheses: list[Callable[[slice], str]] = [self._other_model, self._other_unit]
        if self._in_range(1.0) < 0.4:
            hypotheses.reverse()
        candidates = []
        for views in _ROUNDS:
            own, mirrored = (self._search(self._own, views, mirrored=mirrored) for mirrored in (False, True))
            if mirrored and mirrored.presence > max(own.presence if own else 0, 0) + CERTAIN:
                return Reason.MIRRORED.advice
            if own:
                candidates.append(own)
                if complaint := wrong_intrinsics([own.fit]):
                    return complaint
                if own.presence > SURE and not own.fit.is_poor:
                    break
            for hypothesis in hypotheses:
                if found := hypothesis(views):
                    return found
        if best := max(candidates, key=lambda candidate: candidate.presence, default=None):
            return self._found_but_not_reported(best) if best.presence > SURE else self._why_refused(best)
        return f"{self._range_text}; {self._units_in_range()}" if self._in_range(1.0) < 0.2 else self._odd_intrinsics()

    def _out_of_range(self) -> str:
        for views in _ROUNDS:
            if found := self._other_unit(views):
                return found
            for unit in self._likely_units()[:3]:
                if found := self._other_model(views, unit):
                    return f"give --depth-unit {unit:g} ({UNITS[unit]}); {found}"
        return self._units_in_range()

    def _odd_intrinsics(self) -> str:
        """Depth cameras have square pixels, and a principal point near the middle unless the image was cropped."""
        camera = self._frame.camera
        off_centre = max(abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5))
        field = np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))
        unusual = abs(np.log(camera.fx / camera.fy)) > 0.1 or off_centre > 0.15 or not 25 < field < 130
        if not unusual:
            return ""
        return (
            f"the intrinsics are unusual for an image of {camera.width}x{camera.height} (fx={camera.fx:g}, "
            f"fy={camera.fy:g}, cx={camera.cx:g}, cy={camera.cy:g}); check that they belong to it, and check --model"
        )

    def _in_range(self, factor: float) -> float:
        """The share of the readings that lie in the working range once they are multiplied by a factor."""
        return float(np.mean((self._readings * factor > NEAREST) & (self._readings * factor < FARTHEST)))

    @property
    def _range_text(self) -> str:
        low, high = np.percentile(self._readings, (5, 95))
        return (
            f"the readings lie from {low:.2f} to {high:.2f} m, and a robot is looked for from {NEAREST} to {FARTHEST} m"
        )

    def _likely_units(self) -> list[float]:
        """The other units that leave enough readings in range, the best first."""
        unit = self._unit
        shares = {other: self._in_range(other / unit) for other in UNITS if other != unit} if unit else {}
        return sorted((other for other in shares if shares[other] > 0.2), key=lambda other: -round(shares[other], 1))

    def _units_in_range(self) -> str:
        units = " or ".join(f"{unit:g} ({UNITS[unit]})" for unit in self._likely_units())
        advice = (
            "move the camera, or check the unit: float depth must be in metres, and --depth-unit sets that of integers"
        )
        return f"move the camera, or try --depth-unit {units} and check --model" if units else advice

    def _other_unit(self, views: slice) -> str:
        found = {unit: self._search(self._own, views, unit) for unit in self._likely_units()}
        # The fit corrects a scale that is somewhat wrong, so a neighbouring unit can be verified too.
        fitting = {unit: -e.presence for unit, e in found.items() if e and e.presence > SURE}
        if not fitting:
            return ""
        unit = min(fitting, key=fitting.__getitem__)
        return f"it is found if a count of depth is {unit:g} m ({UNITS[unit]}): give --depth-unit {unit:g}"

    def _other_model(self, views: slice, unit: float | None = None) -> str:
        best, best_evidence = "", SURE
        for name in dict.fromkeys([*reversed(resources.shipped("models", "*")), *shipped_robots()]):
            if name not in (GENERAL, self._estimator.settings.model) and best_evidence < CERTAIN and self._has_time:
                found = self._search(self._shipped(name), views, unit)
                if not found:
                    continue
                evidence = min(found.presence, CERTAIN) / 2 if found.fit.is_poor else found.presence
                if evidence > best_evidence:
                    best, best_evidence = name, evidence
        if not best:
            return ""
        return f"the images show a robot that fits the model {best}: give --model {best}, or your robot's URDF"

    def _shipped(self, name: str) -> _Searcher:
        """Load a shipped model. An `Estimator` would take twice as long to make, since it warms itself up."""
        if name not in self._others:
            model = Model.load(name)
            if model.folder not in self._runtimes:
                self._runtimes[model.folder] = CpuRuntime(model, False, self._estimator.settings.threads)
            detector = Detector(model, self._runtimes[model.folder], Stopwatch())
            self._others[name] = _Searcher(Finder(Fitter(model.robot, model.judged), detector), detector)
        return self._others[name]

    @property
    def _has_time(self) -> bool:
        return time.thread_time() < self._deadline

    def _search(
        self, searcher: _Searcher, views: slice, unit: float | None = None, mirrored: bool = False
    ) -> Finding | None:
        """The fit to the strongest keypoints in some of the scan's views, with the depth in another unit if given."""
        finder, detector = searcher
        frame = self._frame
        depth = frame.depth[:, ::-1].copy() if mirrored else frame.depth
        if unit and self._unit:
            depth = np.minimum(metres(depth) * np.float32(unit / self._unit), np.float32(60))
        nothing = Supplied(np.full(len(finder.fitter.robot.kinematics.variables), np.nan))
        observation = Observation(DepthImage.of(depth, frame.camera), 0.0, nothing)
        scan = finder.scan.interleaved(observation.image)
        best, strongest = None, _WORTH_FITTING
        for view in islice(scan, views.start, views.stop):
            if self._has_time and strongest < _RECOGNISED:
                for keypoints in detector.detect(observation.image, view())[:1]:
                    if detector.strength(keypoints) > strongest:
                        best, strongest = keypoints, detector.strength(keypoints)
        return finder.find(observation, best, scan_from=np.inf)[0] if best and self._has_time else None

    def _found_but_not_reported(self, found: Finding) -> str:
        problem, base = found.fit.problem, found.fit.state.base
        if not self._estimator.finder.in_workspace(base):
            x, y, z = base[:3, 3]
            return f"it is found with its base at ({x:.2f}, {y:.2f}, {z:.2f}) m, outside the box of --workspace"
        if start_track(
            found, Observation(problem.image, 0.0, Supplied(np.nan * found.fit.state.positions))
        ).assessment.keypoints.any():
            return ""
        pixel = 1000 * found.fit.distance / found.fit.problem.image.lens.pinhole[0]
        return (
            f"it is found {found.fit.distance:.1f} m away, where a pixel is {pixel:.0f} mm wide and the noise is "
            f"{1000 * found.fit.sensor_noise:.0f} mm, but too uncertainly to report; move the camera nearer, raise its "
            "resolution, or give --encoders"
        )

    def _why_refused(self, found: Finding) -> str:
        fit = found.fit
        seen_through = fit.total[SEEN_THROUGH] / max(fit.total[[MATCHED, SEEN_THROUGH]].sum(), 1e-9)
        if fit.hidden_share > 0.5:
            why, fix = f"{fit.hidden_share:.0%} of it is hidden or out of view", "clear the view, or give --encoders"
        elif fit.is_poor:
            why = f"the camera sees through {seen_through:.0%} of the model's surface there"
            fix = "give your robot's own URDF as --model"
        else:
            why = f"the network is unsure of it, and the depth lies {1000 * fit.noise.surface:.0f} mm from its surface"
            fix = "check --model, move the camera nearer, or give --encoders"
        return f"a candidate {fit.distance:.1f} m away was refused because {why}; {fix}"

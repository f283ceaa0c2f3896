"""What the report shows of single frames. It keeps a bounded sample, however long the recording."""

import base64
from typing import Any, NamedTuple

import cv2
import numpy as np

from dspdh_ros.estimator import Estimator
from dspdh_ros.evaluation.stages import view_of
from dspdh_ros.geometry import Array
from dspdh_ros.outputs import overlay
from dspdh_ros.pose import Pose
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.image import DepthImage

WORST = 6
_MOST_FRAMES = 1200


class _Case(NamedTuple):
    badness: float
    number: int
    frame: Frame
    pose: Pose
    truth: Array | None
    add_cm: float | None


def _millimetres(points: Array | None) -> list[list[int] | None]:
    return (
        [] if points is None else [None if np.isnan(p[0]) else (1000 * p).round().astype(int).tolist() for p in points]
    )


def _jpeg(rgb: Array) -> str:
    data = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(data.tobytes()).decode()


class Gallery:
    """Of one recording."""

    def __init__(self, estimator: Estimator, count: int) -> None:
        self._estimator, self._every = estimator, count // _MOST_FRAMES + 1
        self._next_sampled = 0
        self._worst: list[_Case] = []
        self._moments: list[dict[str, Any]] = []

    def add(self, number: int, frame: Frame, pose: Pose, truth: Array | None, errors: Array, in_view: Array) -> None:
        """One frame. A joint in view that is not reported ranks like an error of 5 cm."""
        scored = np.isfinite(errors)
        add_cm = round(100 * float(errors[scored].mean()), 3) if scored.any() else None
        reported = float(scored.sum() / in_view.sum() if in_view.any() else pose.known.mean())
        if number >= self._next_sampled:
            self._next_sampled = number + self._every
            found, true = _millimetres(pose.keypoints), _millimetres(truth)
            self._moments.append(
                {"frame": number, "add_cm": add_cm, "reported": reported, "found": found, "truth": true}
            )
        badness = np.nan_to_num(errors[in_view], nan=0.05).mean() if in_view.any() else np.nan_to_num(pose.residual)
        case = _Case(float(badness), number, frame, pose, truth, add_cm)
        self._worst = sorted([*self._worst, case], key=lambda case: -case.badness)[:WORST]

    def result(self, source: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The sampled frames, and the worst ones with their pictures."""
        estimator, worst = self._estimator, []
        for badness, number, frame, pose, truth, add_cm in self._worst:
            estimator.detector.detect(DepthImage.of(frame.depth, frame.camera), view_of(estimator, pose))
            uv, uz = (
                cv2.convertScaleAbs(maps[: len(pose.names)].max(0).clip(0), alpha=255)
                for maps in estimator.detector.heatmaps
            )
            pictures = {"overlay": overlay.draw(estimator.robot, frame.depth, frame.camera, pose, truth)}
            for name, heat in (("uv", uv), ("uz", uz[::-1])):
                pictures[name] = cv2.applyColorMap(cv2.resize(heat, (384, 256)), cv2.COLORMAP_INFERNO)[..., ::-1]
            facts = {
                "source": source,
                "frame": number,
                "badness": badness,
                "add_cm": add_cm,
                "joints": int(pose.known.sum()),
            }
            worst.append(facts | {name: _jpeg(picture) for name, picture in pictures.items()})
        return [moment | {"source": source} for moment in self._moments], worst

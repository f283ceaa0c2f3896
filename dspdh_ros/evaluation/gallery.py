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
_MISS = 0.05
"""Metres that a keypoint counts as, in the ranking of the frames, if it is in view and is not reported."""


class _Case(NamedTuple):
    badness: tuple[float, ...]
    verdict: str
    number: int
    frame: Frame
    pose: Pose
    truth: Array | None


def _judge(pose: Pose, errors: Array, in_view: Array) -> tuple[tuple[float, ...], str]:
    """What a frame is ranked by, and the same in words. A frame that can be scored ranks above one that cannot."""
    if not in_view.any():
        unknown, residual = int((~pose.known).sum()), float(np.nan_to_num(pose.residual))
        verdict = f"not scored; {unknown} of {len(pose.names)} keypoints not known"
        return (0, unknown, residual), verdict + f", fit residual {1000 * residual:.2f} mm" * (residual > 0)
    error, missed = float(np.nan_to_num(errors[in_view], nan=_MISS).mean()), np.isnan(errors[in_view]).sum()
    misses = f", counting {100 * _MISS:g} cm for the {missed} of {in_view.sum()} keypoints not reported"
    return (1, error), f"mean error {100 * error:.2f} cm" + misses * bool(missed)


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
        """One frame, with its number in the recording."""
        scored = np.isfinite(errors)
        add_cm = round(100 * float(errors[scored].mean()), 3) if scored.any() else None
        reported = float(scored.sum() / in_view.sum() if in_view.any() else pose.known.mean())
        if number >= self._next_sampled:
            self._next_sampled = number + self._every
            found, true = _millimetres(pose.keypoints), _millimetres(truth)
            self._moments.append(
                {"frame": number, "add_cm": add_cm, "reported": reported, "found": found, "truth": true}
            )
        case = _Case(*_judge(pose, errors, in_view), number, frame, pose, truth)
        self._worst = sorted([*self._worst, case], key=lambda case: case.badness, reverse=True)[:WORST]

    def result(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The sampled frames, and the worst ones with their pictures."""
        estimator, worst = self._estimator, []
        for badness, verdict, number, frame, pose, truth in self._worst:
            estimator.detector.detect(DepthImage.of(frame.depth, frame.camera), view_of(estimator, pose))
            uv, uz = (
                cv2.convertScaleAbs(maps[: len(pose.names)].max(0).clip(0), alpha=255)
                for maps in estimator.detector.heatmaps
            )
            pictures = {"overlay": overlay.draw(estimator.robot, frame.depth, frame.camera, pose, truth)}
            for name, heat in (("uv", uv), ("uz", uz[::-1])):
                pictures[name] = cv2.applyColorMap(cv2.resize(heat, (384, 256)), cv2.COLORMAP_INFERNO)[..., ::-1]
            facts = {"frame": number, "badness": badness, "verdict": verdict}
            worst.append(facts | {name: _jpeg(picture) for name, picture in pictures.items()})
        return self._moments, worst

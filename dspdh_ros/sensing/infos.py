"""Choosing the camera_info that belongs to an image, on a topic that other cameras may publish to as well."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspdh_ros.errors import FrameError

SILENCE = 1.0
"""Seconds without a message after which a publisher is taken to have stopped."""
_MOST_FRAMES = 16
_SAME = 0.01
"""The relative difference up to which two calibrations are of one camera. Some cameras keep refining their own."""
_COLOUR = {"color", "colour", "rgb"}
_COMMON = {*_COLOUR, "camera", "cam", "sensor", "depth", "ir", "infra", "rgbd", "image", "optical", "frame", "link"}
"""Words in a frame's name that do not say which device it belongs to."""


def frame_of(message: Any) -> str:
    """A message's frame id, without spaces and a leading slash."""
    return str(message.header.frame_id).strip().lstrip("/")


def is_scoped(frame_id: str) -> bool:
    """Whether a name has the three parts of Gazebo's: model, link and sensor."""
    return len(re.findall("/|::", frame_id)) >= 2


def _words(frame_id: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", frame_id.lower())


def are_two_devices(first: str, second: str) -> bool:
    """Whether two frame ids plainly name different devices, as `camera1_link` and `camera2_optical_frame` do.

    A driver may well use two names for one camera, such as `cam_depth_frame` and `robot/cam_depth_optical_frame`.
    """
    if is_scoped(first) != is_scoped(second) or first.endswith(f"/{second}") or second.endswith(f"/{first}"):
        return False
    a, b = ({word for word in _words(name) if word not in _COMMON} for name in (first, second))
    rest_a, rest_b = ([word for word in _words(name) if word in _COMMON] for name in (first, second))
    return bool(a - b and b - a) or (a != b and bool(rest_a) and rest_a == rest_b)


def _differ(first: Any, second: Any) -> bool:
    a, b = ([info.width, info.height, *(info.k if hasattr(info, "k") else info.K)] for info in (first, second))
    return a != b and not np.allclose(a, b, rtol=_SAME, equal_nan=True)


@dataclass
class _History:
    """The messages of one frame id."""

    latest: Any
    heard: float
    replaced: Any = None
    replaced_heard: float = -np.inf
    """The different calibration that came before the latest, and when it last came."""
    alternated: float = -np.inf
    """When a calibration last came back soon after it had been replaced."""


class CameraInfoCache:
    """The latest camera_info of each frame id. Drivers send it once, late, or with other stamps than the images'."""

    def __init__(self) -> None:
        self._frames: dict[str, _History] = {}
        self.latest: Any = None
        self.warning = ""
        """About the choice that `of` made last, if it is doubtful."""

    def add(self, info: Any, arrival: float) -> None:
        """Take in a message that arrived at a time in seconds."""
        history = self._frames.pop(frame_of(info), None) or _History(info, arrival)
        if _differ(history.latest, info):
            if arrival - history.replaced_heard < SILENCE and not _differ(history.replaced, info):
                history.alternated = arrival
            history.replaced, history.replaced_heard = history.latest, history.heard
        history.latest, history.heard, self.latest = info, arrival, info
        self._frames[frame_of(info)] = history
        if len(self._frames) > _MOST_FRAMES:
            del self._frames[next(iter(self._frames))]

    def of(self, frame_id: str, arrival: float) -> Any:
        """The camera_info for an image with this frame id, which may be empty. Raises `FrameError` if there is none."""
        frames, self.warning = self._frames, ""
        if not frames:
            raise FrameError("no_info", "no camera_info has arrived yet: check the topic's name")
        fitting = [frame_id] if frame_id in frames else [name for name in frames if not are_two_devices(name, frame_id)]
        if not fitting:
            raise FrameError(
                "other_info",
                f"the camera_info belongs to another camera: its frame is {[*frames][-1]}, and the image's is "
                f"{frame_id}; use the camera_info of the image's own topic",
            )
        name = fitting[-1]
        chosen, others = frames[name], [n for n in frames if n != name and arrival - frames[n].heard < SILENCE]
        if arrival - chosen.alternated < SILENCE or any(
            other in fitting and _differ(frames[other].latest, chosen.latest) for other in others
        ):
            raise FrameError(
                "two_infos", "two different calibrations alternate on the camera_info topic: give each camera its own"
            )
        if others := [other for other in others if other not in fitting]:
            self.warning = f"the camera_info topic also carries that of {others[-1]}, which is ignored"
        elif "depth" in _words(frame_id) and _COLOUR & {*_words(name)} - {*_words(frame_id)}:
            self.warning = (
                f"the camera_info is the colour camera's ({name}) and the image is in {frame_id}: that is right only "
                "if the depth is registered to colour"
            )
        return chosen.latest

"""Bringing several cameras on to one clock and into one frame."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin
from dspdh_ros.sensing.timeline import Timeline

AnyFrame = TypeVar("AnyFrame", bound=Frame | BadFrame)


def delayed(frame: AnyFrame, seconds: float) -> AnyFrame:
    """A frame with that much added to its stamp."""
    if not seconds:
        return frame
    return replace(frame, origin=replace(frame.origin, nanoseconds=frame.origin.nanoseconds + round(seconds * 1e9)))


def first_from_camera(timeline: Timeline, first: Origin | None, origin: Origin) -> Array | None:
    """The pose, from TF, of an image's optical frame in the first camera's. `first` is any image of that camera."""
    if not (first and first.frame_id and origin.frame_id) or first.frame_id == origin.frame_id:
        return None
    (pose,) = timeline.camera_from([origin.frame_id], replace(first, nanoseconds=origin.nanoseconds))
    if np.isnan(pose).any():
        return None
    return np.asarray(pose @ BODY_FROM_OPTICAL if origin.x_forward else pose)

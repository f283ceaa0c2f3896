"""Recognising an image that can hold no robot."""

from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import FARTHEST, NEAREST

_MIN_READINGS = 0.02
"""The share of an image below which its readings cannot hold a robot."""


def why_empty(image: DepthImage) -> Reason | None:
    """Why an image can hold no robot at all, if that is so."""
    metres = image.pixels[::8, ::8] * image.unit
    if ((metres > 0.5 * NEAREST) & (metres < 1.2 * FARTHEST)).mean() >= _MIN_READINGS:
        return None
    return Reason.OUT_OF_RANGE if (metres > 0).mean() >= _MIN_READINGS else Reason.NO_READINGS

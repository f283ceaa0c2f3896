"""The fitted numbers that say how far a model's results can be trusted. `dspdh fit` makes them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dspdh_ros.atomic import write_text
from dspdh_ros.geometry import Array

POINT_BOUND, ANGLE_BOUND = 1.9, 2.2
"""Standard deviations in a 95% bound: of a position or an orientation (the root of its covariance's trace), and of
one joint. For a point the factor lies between 1.6 and 2, depending on the shape of its covariance."""
_NOISY = 0.008
"""Metres of noise over a patch: that of a stereo camera at about 1.3 m."""
_FAINT = 0.25
"""The peak height below which a keypoint's weight fades out altogether."""


@dataclass(frozen=True)
class ErrorModel:
    """See docs/architecture.md for the equations."""

    keypoint_spread: list[float]
    """(a, b, c): the network's error along each axis is `a + b * (1 - height) ** c` metres."""
    verification: dict[str, float]
    """The coefficient of each of `Fit.features` in the log-odds that a fit is the robot."""
    posed_verification: dict[str, float]
    """The same for a fit that is held to the robot's encoders. It needs no network."""
    depth_trust: float
    keypoint_trust: float
    """The shares of their nominal information that the terms really have, since neighbouring errors go together."""
    bias: list[float]
    """The three parameters of `bias_bound`."""
    point_weights: dict[str, float]
    angle_weights: dict[str, float]
    """The coefficient of each of `caution.SIGNS`, in that order, in the logarithm of a factor on the bounds."""
    fit_limit: float
    """Metres. A position whose bound is larger, without the camera's bias, is too often far off to be reported."""
    scale_caution: float
    """The factor on the standard deviation of a depth scale that is measured from the robot's size."""
    usual_scale: list[float]
    """(a, b): a sound camera's depth scale has the spread `a * (noise / 8 mm) ** b`, with its noise over a patch."""
    source: str
    """The command that fitted them, and on what."""

    @classmethod
    def load(cls, path: Path) -> "ErrorModel":
        return cls(**json.loads(path.read_bytes()))

    def save(self, path: Path) -> None:
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in asdict(self).items())
        write_text(path, f"{{\n{lines}\n}}\n")

    @cached_property
    def point_caution(self) -> Array:
        """`point_weights` as a vector."""
        return np.array(list(self.point_weights.values()))

    @cached_property
    def angle_caution(self) -> Array:
        """`angle_weights` as a vector."""
        return np.array(list(self.angle_weights.values()))

    def spreads(self, heights: Array) -> Array:
        """The network's error along each axis, in metres, at these peak heights."""
        least, growth, power = self.keypoint_spread
        return (least + growth * (1 - heights) ** power) / np.clip(heights / _FAINT, 1e-4, 1)

    def scale_spread(self, noise: Array | float) -> Array:
        """Of a sound camera's depth scale. Stereo cameras are both noisier and more biased than the others."""
        return np.asarray(self.usual_scale[0] * (noise / _NOISY) ** self.usual_scale[1])

    def scale_prior(self, noise: float) -> float:
        """The same for the solver, which takes what the image says of the scale at face value."""
        return float(self.scale_spread(noise) * np.sqrt(self.depth_trust) / self.scale_caution)

    def bias_bound(self, distance: Array | float, noise: Array | float, scale_error: Array | float) -> Array:
        """What a camera's bias adds to the bound of every position, in metres. It grows with the distance, and it is
        far larger where the `noise` over a patch is large. `scale_error` is the part that is a depth scale."""
        least, at_noisy, power = self.bias
        return distance * np.sqrt(
            least**2 + (at_noisy * (noise / _NOISY) ** power) ** 2 + (POINT_BOUND * scale_error) ** 2
        )

    def log_odds(self, features: Mapping[str, float], posed: bool = False) -> float:
        """That a fit is the robot, and not something else in which the network and the solver find one."""
        return sum(
            weight * features[name]
            for name, weight in (self.posed_verification if posed else self.verification).items()
        )

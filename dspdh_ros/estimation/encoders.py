"""The encoders' readings, and what they would read a moment later."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array

_NOISE = np.radians(0.1)
_SHORTEST_STEP = 0.01
"""Seconds under which two readings say nothing of the speed."""


class Encoders(NamedTuple):
    """Each array has an entry for each joint, which is NaN where it is not known."""

    stamp: float
    readings: Array
    rates: Array
    accelerations: Array
    step: float = 0.0
    """The seconds over which the rates were measured."""
    unused: tuple[float, Array | float] = 0.0, 0.0
    """The seconds and the changes since then."""

    @classmethod
    def first(cls, stamp: float, readings: Array) -> "Encoders":
        return cls(stamp, readings, np.full_like(readings, np.nan), np.full_like(readings, np.nan))

    def followed_by(self, stamp: float, changes: Array, readings: Array) -> "Encoders":
        """The next readings. `changes` lead to them from these, and are NaN for an encoder that has slipped."""
        step, changes = stamp - self.stamp + self.unused[0], changes + self.unused[1]
        if abs(step) < _SHORTEST_STEP:
            return self._replace(stamp=stamp, readings=readings, unused=(step, changes))
        rates = changes / step
        between = max(abs(step + self.step) / 2, abs(step)) * np.sign(step)
        return Encoders(stamp, readings, rates, (rates - self.rates) / between, step)

    def slopes(self, lag: float) -> Array:
        """The mean rates over the coming `lag` seconds."""
        return np.asarray(np.nan_to_num(self.rates) + np.nan_to_num(self.accelerations) * (self.step + lag) / 2)

    def variances(self, lag: float, units: Array) -> Array:
        """Of the readings, once they are carried over a lag of that size. The accelerations may not last."""
        accelerations = np.nan_to_num(self.accelerations)
        unforeseen = np.hypot(accelerations, np.nan_to_num(self.rates) / (2 * lag + 0.1)) * lag * (abs(self.step) + lag)
        return np.asarray((_NOISE * units) ** 2 + unforeseen**2)

"""Joint positions over time, so that they can be read earlier or later than an image's stamp."""

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Kinematics

_LONGEST_GAP = 0.3
"""Seconds between two readings past which what lay between them is not known."""
_STEP = 0.02
"""Seconds to either side over which a velocity is taken."""


class EncoderHistory:
    """Interpolates linearly between readings."""

    def __init__(self, kinematics: Kinematics, readings: dict[float, Array]) -> None:
        self._kinematics, self._stamps = kinematics, np.array(sorted(readings))
        self._positions = [readings[stamp] for stamp in self._stamps]
        self._nothing = np.full(len(kinematics.variables), np.nan)

    def positions(self, stamp: float) -> Array:
        """NaN where they are not known."""
        after = int(np.searchsorted(self._stamps, stamp))
        if not 0 < after < len(self._stamps) or self._stamps[after] - self._stamps[after - 1] > _LONGEST_GAP:
            return self._nothing
        share = (stamp - self._stamps[after - 1]) / (self._stamps[after] - self._stamps[after - 1])
        before = self._positions[after - 1]
        return before + share * self._kinematics.wrapped(self._positions[after] - before)

    def velocities(self, stamp: float) -> Array:
        """0 where they are not known."""
        change = self._kinematics.wrapped(self.positions(stamp + _STEP) - self.positions(stamp - _STEP))
        return np.nan_to_num(change / (2 * _STEP))

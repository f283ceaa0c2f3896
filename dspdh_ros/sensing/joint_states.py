"""One robot's joint positions over time, in radians and metres."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.sensing.timeline import Series

_SLACK = 0.5
"""Radians by which a reading may pass a joint's limit, or a whole turn, and still be believed."""


class Mechanism(Protocol):
    """The part of a robot's kinematics that is needed to read its joint states and TF."""

    links: list[str]
    variables: list[str]
    lower: Array
    upper: Array
    revolute: Array
    moves: Array

    def forward(self, positions: Array) -> Array:
        """Every link's pose in the root link's frame."""


class JointStates:
    """Takes in sensor_msgs/JointState messages, each of which may name only some joints, in any order.

    Angles that are impossible in radians but fit the joint limits in degrees are converted, from then on.
    """

    def __init__(self, mechanism: Mechanism, names: Sequence[str], keep: float, hold: int) -> None:
        """`names` are those of the mechanism's variables in the messages."""
        self._mechanism, self._keep, self._hold = mechanism, keep, hold
        self._indices = {name: index for index, name in enumerate(names)}
        reach = np.maximum(np.maximum(-mechanism.lower, mechanism.upper), math.tau) + _SLACK
        self._largest: list[float] = np.where(mechanism.revolute, reach, np.inf).tolist()
        self._units: list[float] = [1.0] * len(self._indices)
        self._series = [Series() for _ in self._indices]
        self.in_degrees = False
        self.impossible = ""
        """Names a reading of the latest message that was dropped, if any was."""

    @property
    def series(self) -> Series | None:
        """The samples of the first joint that has any."""
        return next((series for series in self._series if series.samples), None)

    def add(self, message: Any, arrival: float) -> None:
        """Take in a message."""
        readings = [
            (self._indices[name], float(position))
            for name, position in zip(message.name, message.position, strict=False)
            if name in self._indices and math.isfinite(position)
        ]
        if not self.in_degrees and self._are_degrees(readings):
            self.in_degrees, self._units = True, np.where(self._mechanism.revolute, math.pi / 180, 1.0).tolist()
            self._series = [Series() for _ in self._indices]
        stamp, self.impossible = nanoseconds(message.header.stamp), "" if readings else self.impossible
        for index, reading in readings:
            if abs(position := reading * self._units[index]) <= self._largest[index]:
                self._series[index].add(stamp, position, arrival, self._keep)
            else:
                self.impossible = (
                    f"{self._mechanism.variables[index]} reads {reading:g}, far outside its limits, and is not used: "
                    "joint states must be in radians, not degrees or counts"
                )

    def _are_degrees(self, readings: Sequence[tuple[int, float]]) -> bool:
        """One impossible angle may be a faulty encoder, so it takes two."""
        mechanism = self._mechanism
        return sum(abs(reading) > self._largest[index] for index, reading in readings) > 1 and all(
            mechanism.lower[index] - _SLACK < math.radians(reading) < mechanism.upper[index] + _SLACK
            for index, reading in readings
            if mechanism.revolute[index]
        )

    def at(self, stamp: int) -> Array:
        """The positions at a stamp, NaN where there are none."""
        positions = np.full(len(self._series), np.nan)
        for index, series in enumerate(self._series):
            if found := series.around(stamp, self._hold):
                before, after, share = found
                positions[index] = before + math.remainder(after - before, math.tau) * share
        return positions

"""Gaussian terms on the state itself: a prediction, the encoders, a supplied camera pose, and the cameras' biases."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.solver import Linearisation
from dspdh_ros.estimation.state import BIASES, SCALE, State, StateSpace, difference
from dspdh_ros.geometry import Array

CAMERA_POSE_SPREAD = np.repeat([np.radians(0.7), 0.007], 3)
"""The standard deviations that are assumed of a supplied camera pose, at the base: radians and metres."""
_ENCODER_SPREAD = np.radians(0.2), 0.001
"""Of a revolute joint's encoder, and of a slide's."""
SCALE_SPREAD = 0.025
"""Of the depth scale of a camera whose scale is wrong."""
SWELL_SPREAD = 0.008
"""Of the metres by which a camera widens things."""


class Prior(NamedTuple):
    """The residual is the increment from the state to `mean`."""

    mean: State
    information: Array

    def add(self, at: Linearisation, slack: float, hessian: Array, gradient: Array) -> None:
        _add(self.information, difference(at.state, self.mean), hessian, gradient)


@njit(cache=True, fastmath=True)
def _add(information: Array, residual: Array, hessian: Array, gradient: Array) -> None:
    for i in range(len(gradient)):
        pull = 0.0
        for j in range(len(gradient)):
            hessian[i, j] += information[i, j]
            pull += information[i, j] * residual[j]
        gradient[i] += pull


@dataclass(frozen=True, eq=False)
class Supplied:
    """What is known of one image from elsewhere. The image can refute each part by itself: see `tracking.gating`."""

    encoders: Array
    """Joint positions, NaN where there is none."""
    camera_from_base: Array | None = None
    nominal_scale: bool = True
    """The camera's depth is taken to be as true to scale as is usual for such a camera."""

    @cached_property
    def has_encoder(self) -> Array:
        """For each joint."""
        return np.isfinite(self.encoders)

    @cached_property
    def count(self) -> int:
        """Of the encoders and the camera pose."""
        return int(np.count_nonzero(self.has_encoder)) + (self.camera_from_base is not None)

    def without_encoders(self, joints: Array | int) -> "Supplied":
        """The same with some encoders left out."""
        encoders = self.encoders.copy()
        encoders[joints] = np.nan
        return Supplied(encoders, self.camera_from_base, self.nominal_scale)

    def without_camera_pose(self) -> "Supplied":
        return self if self.camera_from_base is None else replace(self, camera_from_base=None)

    def nothing(self) -> "Supplied":
        """The same without the encoders and the camera pose."""
        return self.without_camera_pose().without_encoders(self.has_encoder)

    def imposed_on(self, state: State) -> State:
        """A state with the supplied values in place of its own."""
        if not self.count:
            return state
        base = state.base if self.camera_from_base is None else self.camera_from_base
        return State(base, np.where(self.has_encoder, self.encoders, state.positions), state.biases)

    def prior(self, space: StateSpace, camera: int, usual_scale: float = 1e-4) -> Prior:
        """The sum of the parts' terms. They bear on separate coordinates, so its information is diagonal.

        `usual_scale` is the spread of a nominal depth scale.
        """
        weights = np.zeros(space.size)
        if self.camera_from_base is not None:
            weights[:6] = CAMERA_POSE_SPREAD**-2
        if self.count:
            weights[space.joints] = self.has_encoder / np.where(space.kinematics.revolute, *_ENCODER_SPREAD) ** 2
        own = weights[space.bias(camera) :][:BIASES]
        own[:], own[SCALE] = SWELL_SPREAD**-2, (usual_scale if self.nominal_scale else SCALE_SPREAD) ** -2
        return Prior(self.imposed_on(space.neutral), np.diag(weights))

"""Moving a state onto the keypoints and onto the depth image."""

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.inference.detector import Sighting, keypoint_spread
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.tracking.fit import Fit
from dspdh_ros.tracking.skin import NO_SKIN, Depth, Surface, compare, pull
from dspdh_ros.tracking.solver import Body, Prior, State, Targets, solve

_FROM_AFAR = np.array([0.3] * 5 + [0.1] * 4 + [0.03] * 3 + [0.0] * 4)
_FROM_NEAR = np.array([0.05, 0.02, 0.0, 0.0])
_ONTO_DEPTH = np.array([0.012, 0.006, 0.002, 0.0])
_SMALLEST = 0.5
"""Square metres of surface: a little under an xArm7's."""
_REDRAW = 0.06
"""Radians or metres by which a link may move before the visible skin is found anew."""
_NOISE = (0.003, 0.015)
"""Bounds, in metres, on the depth noise that is assumed."""


def targets_of(sighting: Sighting) -> Targets:
    """The keypoints to fit to."""
    return Targets(sighting.points, keypoint_spread(sighting.heights), sighting.heights)


class Fitter:
    """Holds what the fit needs of one robot; keeps nothing from frame to frame."""

    def __init__(self, robot: Robot, camera: Camera) -> None:
        self.robot, self.body, self.surface = robot, Body.of(robot), Surface(robot, camera)
        self._scale = min(robot.surface.areas().sum() / _SMALLEST, 1.0)
        self.size = 6 + len(robot.kinematics.variables)
        self.published = slice(len(robot.names))
        self.nothing = Prior(State(np.eye(4), np.mean(robot.kinematics.span, axis=0)), np.zeros((self.size, self.size)))

    def poses(self, state: State) -> Array:
        """Every link's pose in the view."""
        return self.robot.kinematics.forward(state.positions, state.base)

    def to_keypoints(
        self, state: State, targets: Targets, prior: Prior, depth: Depth, far: bool
    ) -> tuple[State, Array]:
        """The nearest state that explains the keypoints, and each one's loss."""
        return solve(self.body, state, targets, prior, NO_SKIN, depth, 1.0, _FROM_AFAR if far else _FROM_NEAR)

    def refine(
        self,
        state: State,
        targets: Targets,
        prior: Prior,
        depth: Depth,
        residual: float = 0.004,
        last: Fit | None = None,
    ) -> Fit:
        """Settle a state onto the depth image, given how far off the readings are expected to lie."""
        drawn_at, noise = self.poses(state), _noise(residual)
        # Drawing is the dearest step, and what is visible changes slowly.
        if last and abs(drawn_at - last.drawn_at)[self.robot.essential].max() < _REDRAW:
            skin, drawn_at = last.skin, last.drawn_at
        else:
            skin = self.surface.visible(drawn_at)
        state, losses = solve(self.body, state, targets, prior, skin, depth, noise, _ONTO_DEPTH)
        poses = self.poses(state)
        hessians, gradients, found = pull(skin, poses, depth, noise, 2.5 * noise)
        tolerance = 0.008 + min(max(3 * found, 0.006), 0.018)  # capped, or a wrong pose would pass as a noisy one
        tally, misfit = compare(skin, poses, depth, tolerance)
        agreement = float((targets.heights * np.exp(-losses))[self.published].mean())
        return Fit(
            state,
            poses,
            skin,
            drawn_at,
            targets,
            losses,
            agreement,
            tally,
            hessians,
            gradients,
            found,
            misfit,
            self._scale,
        )


def _noise(residual: float) -> float:
    return min(max(2 * residual, _NOISE[0]), _NOISE[1])

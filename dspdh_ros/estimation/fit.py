"""One image's measurements, and a state that was fitted to them."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.depth_term import HIDDEN, MATCHED, SCORE, SEEN_THROUGH, UNSEEN, DepthTerm
from dspdh_ros.estimation.keypoint_term import Keypoints, KeypointTerm, keypoint_scores, locate
from dspdh_ros.estimation.noise import Noise, sensor_noise
from dspdh_ros.estimation.solver import evaluate, solve
from dspdh_ros.estimation.state import BIASES, Prior, State, StateSpace
from dspdh_ros.estimation.surface import Sampler, Samples
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage

_TO_KEYPOINTS = np.repeat([0.3, 0.1, 0.03, 0.001], [5, 4, 3, 3])
FROM_AFAR = np.array([0.08, 0.05, 0.05, 0.03, 0.015, 0.008, 0.003, 0.0])
FROM_BESIDE = np.array([0.04, 0.02, 0.01, 0.005, 0.003, 0.003])
FROM_NEARBY = np.array([0.015, 0.008, 0.003, 0.0, 0.0])
FROM_PREDICTION = np.array([0.012, 0.012, 0.003])
"""The solver's schedules: the metres by which the inliers are widened at each step."""
_REDRAW = 0.16, 0.08
"""Radians by which a link may turn, and metres by which it may move, before the visible surface is sampled anew."""
_HELD = 1e9
"""The information that keeps a coordinate where it is."""
_PATCH_RANGE = 0.012, 0.03
_PATCH_PIXELS = 3.0
"""A patch's width follows the robot's size within that range of metres, but is never under this many pixels."""
_DETAIL = 0.12
"""In patch widths, how far any real robot differs from its meshes."""
_STRAY = 0.01, 4.0
"""The share of a robot's surface that the camera may see through, at its rim, although the shape is right: the least,
and that per metre of the camera's noise or of a pixel's width."""
_ARRIVED = 0.1, 3.0
"""How much matched surface must lie in space that was empty, for a robot to have moved: a share, and patches."""
_NO_DEPTH = DepthTerm(
    DepthImage.of(np.zeros((8, 8), np.uint16), Camera(8, 8, 8.0, 8.0, 3.5, 3.5)),
    Samples(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, np.int64), np.empty(0), 0),
    Noise(),
    1.0,
)


class Problem(NamedTuple):
    """What one image measures."""

    image: DepthImage
    keypoints: Keypoints | None = None
    """None if the network has not run on this image."""
    noise: Noise = Noise()
    """Scores are best compared between fits that assume the same noise."""
    earlier: DepthImage | None = None
    """The same camera's image of a moment ago, by which a search tells what moves from clutter."""


class Drawing(NamedTuple):
    """The robot's samples, and the poses of the links at which they were drawn."""

    poses: Array
    samples: Samples
    thinned: Samples
    patch: float


@njit(cache=True)
def _is_near(poses: Array, others: Array, links: Array, leeway: float) -> bool:
    for link in links:
        for i in range(3):
            for j in range(4):
                if abs(poses[link, i, j] - others[link, i, j]) > leeway * _REDRAW[j // 3]:
                    return False
    return True


class Fitter:
    """Fits one robot. It keeps nothing from one image to the next."""

    def __init__(self, robot: Robot, judged: Array) -> None:
        self.robot, self.space, self.sampler = robot, StateSpace(robot.kinematics), Sampler(robot)
        self.judged = judged
        """The keypoints that count in a fit's score."""
        self.landmarks = judged if len(judged) else np.arange(len(robot.names))
        """The same, or the published keypoints of a robot that no network finds."""
        self.is_landmark = np.isin(np.arange(len(robot.keypoints)), self.landmarks)
        self.keypoint_bodies = robot.kinematics.carrier[robot.keypoint_links]
        """The rigid body that carries each keypoint."""
        self.tool_rolls = robot.kinematics.tree.variable[find_tools(robot).links]
        """The joints that only roll a tool. The tool is not in the description, so the image cannot show them."""
        self.size = float(np.ptp(robot.keypoint_samples.reshape(-1, 3), axis=0).mean())
        """Metres across the space that the robot reaches."""
        self.patch = float(np.clip(self.size / 45, *_PATCH_RANGE))
        count = len(robot.keypoints)
        self.nothing = Keypoints(np.zeros((count, 3)), np.ones(count), np.zeros(count))
        """The result of a look by the network that found no keypoint."""
        self._no_limits = np.full_like(self.space.limits, np.inf) * [[-1], [1]]

    def keypoint_term(self, found: Keypoints | None, noise: float = 0.0) -> KeypointTerm:
        """On noisy depth, the network is less exact than its peaks say."""
        found = found._replace(spreads=np.hypot(found.spreads, noise)) if found else self.nothing
        return KeypointTerm(self.robot.keypoint_links, self.robot.keypoint_offsets, found)

    def to_keypoints(self, found: Keypoints, start: State, held: Array | None = None, limited: bool = True) -> State:
        """The state near `start`, that explains the keypoints alone, and lies within the joint limits if `limited`.

        The biases stay, and so do the coordinates of the base and the joints that the mask `held` has.
        """
        weights = np.full(self.space.size, _HELD)
        weights[:-BIASES] *= False if held is None else held
        prior, tree = Prior(start, np.diag(weights)), self.robot.kinematics.tree
        limits = np.where((weights[self.space.joints] == 0) & limited, self.space.limits, self._no_limits)
        return State(
            *solve(tree, start, prior, self.keypoint_term(found), _NO_DEPTH, _NO_DEPTH.samples, _TO_KEYPOINTS, limits)
        )

    def keypoint_scores(self, found: Keypoints, state: State) -> Array:
        """Each keypoint's score, whether or not it could be seen."""
        term = self.keypoint_term(found)
        return keypoint_scores(term, locate(term, self.space.poses(state)), state.biases)

    def refine(
        self, problem: Problem, prior: Prior, start: State, slacks: Array = FROM_NEARBY, earlier: "Fit | None" = None
    ) -> "Fit":
        """Fit the image and the prior. An earlier fit can save the drawing, which is the dearest step.

        The joint limits are not imposed, since a real robot may lie beyond those of its description.
        """
        poses, lens = self.space.poses(start), problem.image.lens
        if earlier and earlier.is_drawn_near(poses):
            drawing = earlier.drawing
        else:
            samples = self.sampler.visible(poses, lens)
            pixel = float(poses[self.sampler.drawn, 2, 3].mean()) / lens.pinhole[0]
            drawing = Drawing(poses, samples, samples.thinned(), max(self.patch, _PATCH_PIXELS * pixel))
        depth = DepthTerm(problem.image, drawing.samples, problem.noise, drawing.patch)
        points, tree = self.keypoint_term(problem.keypoints, problem.noise.patch), self.robot.kinematics.tree
        state = State(*solve(tree, start, prior, points, depth, drawing.thinned, slacks, self._no_limits))
        return Fit(self, problem, prior, state, points, depth, drawing)


class Fit:
    """A state, and what the image says of it."""

    def __init__(
        self,
        fitter: Fitter,
        problem: Problem,
        prior: Prior,
        state: State,
        points: KeypointTerm,
        depth: DepthTerm,
        drawing: Drawing,
    ) -> None:
        self.fitter, self.problem, self.state, self.depth, self.drawing = fitter, problem, state, depth, drawing
        self.prior, self._points = prior, points
        self.poses, self.keypoints, self.hessian, self.gradient, self.tally, (*noise, median) = evaluate(
            fitter.robot.kinematics.tree, state, points, depth
        )
        self.total = self.tally.sum(0)
        is_seen = self.total[MATCHED] > 1
        self.noise, self.residual = Noise(*noise) if is_seen else problem.noise, float(median if is_seen else np.nan)

    def in_image(self, image: DepthImage) -> "Fit":
        """The same state, judged by another image."""
        problem, depth = Problem(image, None, self.problem.noise), self.depth._replace(image=image)
        return Fit(self.fitter, problem, self.prior, self.state, self.fitter.keypoint_term(None), depth, self.drawing)

    def has_moved_since(self, image: DepthImage) -> bool:
        """Whether an earlier image shows empty space where this one matches the robot's links, but not its base."""
        emptied = self.in_image(image).tally[:, SEEN_THROUGH] - self.tally[:, SEEN_THROUGH]
        base, *links = np.minimum(emptied, self.tally[:, MATCHED])
        return bool(sum(links) > max(_ARRIVED[0] * self.total[MATCHED], _ARRIVED[1]) > base)

    @cached_property
    def has_moved(self) -> bool:
        """The same for the problem's earlier image."""
        return self.problem.earlier is not None and self.has_moved_since(self.problem.earlier)

    def is_drawn_near(self, poses: Array, leeway: float = 1.0) -> bool:
        """Whether this fit's samples still serve for links at these poses."""
        return _is_near(poses, self.drawing.poses, self.fitter.sampler.drawn, leeway)

    @cached_property
    def keypoint_scores(self) -> Array:
        """The keypoints' scores, summed for each body. A missing peak counts as far as the body is in sight."""
        fitter = self.fitter
        if self.problem.keypoints is None:
            return np.zeros(len(self.tally))
        scores, bodies = keypoint_scores(self._points, self.keypoints, self.state.biases), fitter.keypoint_bodies
        hidden = self.tally[:, HIDDEN] / (self.tally[:, :UNSEEN].sum(1) + 1e-9)
        missing = (scores < 0) * (1 - self.problem.keypoints.heights)
        scores *= 1 - missing * np.where(self.problem.image.sees(self.keypoints), hidden[bodies], 1)
        return np.bincount(bodies[fitter.judged], scores[fitter.judged], len(self.tally)).astype(float)

    @property
    def scores(self) -> Array:
        """Each body's log-likelihood ratio."""
        return np.asarray(self.tally[:, SCORE] + self.keypoint_scores)

    @cached_property
    def distance(self) -> float:
        """Metres from the camera to the middle of the robot."""
        return max(math.hypot(*self.keypoints.sum(0).tolist()) / len(self.keypoints), 0.3)

    @property
    def pixel_size(self) -> float:
        """Metres across one of the camera's pixels on the robot."""
        return max(float(self.keypoints[:, 2].mean()), 0.3) / self.problem.image.lens.pinhole[0]

    @cached_property
    def sensor_noise(self) -> float:
        """The camera's own noise at that distance, in metres."""
        return sensor_noise(self.problem.image, self.distance)

    @property
    def expected_noise(self) -> float:
        """How far from its model the robot may be read: by the camera's noise, a pixel, or a real robot's details."""
        return max(self.sensor_noise, self.pixel_size, _DETAIL * self.depth.patch)

    @property
    def hidden_share(self) -> float:
        """How much of the surface that faces the camera is behind something else, or out of view."""
        matched, hidden, seen_through, unseen, _ = self.total.tolist()
        return float(1 - (matched + seen_through) / (matched + hidden + seen_through + unseen + 1e-9))

    @property
    def is_poor(self) -> bool:
        """Whether the image shows another shape: the camera sees through more of it than its noise accounts for."""
        (least, per_metre), share = _STRAY, self.total[SEEN_THROUGH] / (self.total[MATCHED] + 1)
        return bool(
            share > least and share > per_metre * max(min(self.noise.patch, self.sensor_noise), self.pixel_size)
        )

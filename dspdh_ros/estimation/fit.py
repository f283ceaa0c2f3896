"""One image's measurements, and a state that was fitted to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dspdh_ros.estimation.depth_term import DepthTerm, Noise
from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.estimation.keypoint_term import Keypoints, KeypointTerm
from dspdh_ros.estimation.priors import Prior, Supplied
from dspdh_ros.estimation.solver import Linearisation, Term, normal_equations, solve
from dspdh_ros.estimation.state import State, StateSpace
from dspdh_ros.estimation.support import (
    CLOSE,
    HIDDEN,
    MATCHED,
    SCORE,
    SEEN_THROUGH,
    SLIVER,
    UNSEEN,
    matched_around,
    measure_noise,
    sensor_noise,
    tally,
)
from dspdh_ros.estimation.surface import Sampler
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.kinematics import point_jacobians
from dspdh_ros.sensing.image import DepthImage

FROM_AFAR = (0.3,) * 5 + (0.1,) * 4 + (0.03,) * 3 + (0.0,) * 4
FROM_NEARBY = (0.05, 0.02, 0.0, 0.0)
OUT_OF_FREE_SPACE = (0.08, 0.08, 0.05, 0.05, 0.03)
FROM_PREDICTION = (0.012, 0.012, 0.003, 0.0)
_ONTO_DEPTH = (0.015, 0.008, 0.003, 0.0, 0.0)
"""The solver's schedules: the metres by which the robust losses are widened at each step."""
_REDRAW = np.array([0.12, 0.12, 0.12, 0.05])
"""Radians by which a link may turn, and metres by which it may move, before the visible surface is sampled anew."""
_KEYPOINT_SCORE = 0.5
"""The score, in patches, that a unit of keypoint loss costs."""
_CONTRADICTED, _SUPPORTED = 0.25, 0.3
"""A link is contradicted if the camera sees through over this share of what it could tell; and it is supported if,
apart from that, over this share of it is matched rather than hidden."""
_SNUG = 0.5
"""To gain support it must also fit with this mean closeness: if far looser than the rest, it lies on something else."""
_END = 0.07
"""Metres from a keypoint within which a body's surface counts as its end."""


@dataclass(frozen=True, eq=False)
class Problem:
    """All that bears on the state at one image. States are fitted in that image's optical frame."""

    image: DepthImage
    camera: int
    supplied: Supplied
    keypoints: Keypoints | None = None
    """None if the network has not run on this image."""
    prediction: Prior | None = None
    noise: Noise = field(default_factory=Noise)
    """Scores can be compared only between fits that assume the same noise."""
    start: Array | None = None
    """A `camera_from_base` that a search starts from if there are no keypoints."""


class Jacobians(NamedTuple):
    """Each is (N, 3, 6 + J), with respect to the base and the joints."""

    keypoints: Array
    origins: Array
    orientations: Array


class Fitter:
    """Fits one robot. It keeps nothing from one image to the next."""

    def __init__(self, robot: Robot, errors: ErrorModel, judged: Array, cameras: int = 1) -> None:
        self.robot, self.errors = robot, errors
        self.space, self.sampler = StateSpace(robot.kinematics, cameras), Sampler(robot)
        self.judged = judged
        """The keypoints by which the network's agreement with a fit is judged."""
        self.landmarks = judged if len(judged) else np.arange(len(robot.names))
        """The same, or the published keypoints of a robot that no network finds."""
        joints = np.eye(len(robot.kinematics.variables))
        self.moves_landmark = np.array([robot.keypoints_moved_by(joint)[self.landmarks].any() for joint in joints])
        """For each joint."""
        carrier = robot.kinematics.carrier
        self.keypoint_carriers = carrier[robot.keypoint_links]
        """The rigid body that carries each keypoint."""
        self.before = carrier[robot.kinematics.tree.parent[carrier].clip(0)]
        """For each link, the body that its own body hangs from."""
        self.outermost_tied = (robot.tied * carrier).max(1)
        """For each keypoint, the last body in whose frame it stands still."""
        bodies = np.eye(len(carrier))
        self.neighbourhoods = np.vstack([robot.tied, np.maximum(bodies[carrier], bodies[self.before])])
        """For each keypoint and then each link's origin, a 1 for the bodies that meet there."""
        poses = self.space.poses(self.space.neutral)
        places = np.vstack([robot.locate(poses), poses[:, :3, 3]])
        gaps = np.linalg.norm(places[:, None] - places[judged], axis=2)
        self.nearest_judged = judged[gaps.argmin(1)] if len(judged) else np.zeros(len(places), int)
        """For the same points, the nearest of the judged keypoints."""

    def keypoint_term(self, problem: Problem) -> KeypointTerm | None:
        return problem.keypoints and KeypointTerm(self.robot, self.space, problem.camera, problem.keypoints)

    def supplied_term(self, problem: Problem) -> Prior:
        return problem.supplied.prior(self.space, problem.camera, self.errors.scale_prior(problem.noise.patch))

    def _terms(self, problem: Problem) -> list[Term]:
        terms = self.keypoint_term(problem), self.supplied_term(problem), problem.prediction
        return [term for term in terms if term]

    def to_keypoints(self, problem: Problem, starts: list[State], slacks: tuple[float, ...]) -> list[State]:
        """The state near each start that explains all but the depth image."""
        terms = self._terms(problem)
        return [solve(self.space, start, terms, slacks) for start in starts]

    def keypoint_losses(self, problem: Problem, state: State) -> Array:
        term = self.keypoint_term(problem)
        return term.losses(self.space.poses(state), state.biases) if term else np.zeros(len(self.robot.keypoints))

    def refine(
        self, problem: Problem, start: State, earlier: "Fit | None" = None, slacks: tuple[float, ...] = _ONTO_DEPTH
    ) -> "Fit":
        """Fit all terms, from a state within a few centimetres.

        An earlier fit can save the drawing, which is the dearest step.
        """
        poses, drawn = self.space.poses(start), self.sampler.drawn
        if earlier and (abs(poses[drawn] - earlier.drawn_at[drawn]) < _REDRAW).all():
            samples, poses = earlier.depth.samples, earlier.drawn_at
        else:
            samples = self.sampler.visible(poses, problem.image.lens)
        depth = DepthTerm(self.space, problem.camera, problem.image, samples, problem.noise)
        state = solve(self.space, start, [depth, *self._terms(problem)], slacks)
        return Fit(self, problem, state, depth, poses, earlier.supported if earlier and problem.prediction else False)

    def refine_from_afar(self, problem: Problem, start: State, rounds: int = 1) -> "Fit":
        """The same from ten centimetres or so. The robot is drawn anew for each round."""
        for _ in range(rounds):
            start = self.refine(problem, start, slacks=OUT_OF_FREE_SPACE).state
        return self.refine(problem, start)


class Fit:
    """A state, and what the image says of it. Only a link with a moving joint, or the base, has a tally of its own."""

    def __init__(
        self,
        fitter: Fitter,
        problem: Problem,
        state: State,
        depth: DepthTerm,
        drawn_at: Array,
        followed: Array | bool = False,
    ) -> None:
        """`followed` are the links that were supported in the image before."""
        self.fitter, self.problem, self.state, self.depth, self.drawn_at = fitter, problem, state, depth, drawn_at
        self.at = Linearisation.at(fitter.space, state)
        self._pairs = depth.pairs(self.at)
        self.tally, self._matched = tally(
            depth.samples, self._pairs, problem.noise.surface, problem.noise.outline, len(drawn_at)
        )
        self.total = self.tally.sum(0)
        matched, hidden, seen_through = self.tally[:, MATCHED], self.tally[:, HIDDEN], self.tally[:, SEEN_THROUGH]
        self.contradicted = seen_through > _CONTRADICTED * (matched + seen_through) + SLIVER
        snug = followed | (self.tally[:, CLOSE] > _SNUG * matched)
        self.supported = ~self.contradicted & snug & (matched > _SUPPORTED * (matched + hidden))
        self.noise, self.residual = (
            measure_noise(depth.samples, self._pairs) if self.total[MATCHED] > SLIVER else (problem.noise, np.nan)
        )

    def under(self, **changes: Any) -> "Fit":
        """The same state, judged with other fields of its problem."""
        problem = replace(self.problem, **changes)
        depth = DepthTerm(self.fitter.space, problem.camera, problem.image, self.depth.samples, problem.noise)
        return Fit(self.fitter, problem, self.state, depth, self.drawn_at)

    @cached_property
    def keypoints(self) -> Array:
        """(K, 3), helpers included."""
        return self.fitter.robot.locate(self.at.poses)

    @cached_property
    def in_view(self) -> Array:
        """The keypoints that fall inside the image, hidden or not."""
        return self.problem.image.sees(self.keypoints)

    @cached_property
    def seen_keypoints(self) -> Array:
        """Those for which the image shows the carrying body, or the near end of another that is tied to them."""
        own = self.fitter.keypoint_carriers
        seen = self.supported[own] & (self.tally[own, MATCHED] > 2 * SLIVER)
        rest, links = np.nonzero(self.fitter.robot.tied & ~seen[:, None] & self.supported)
        near = matched_around(
            self.depth.samples, self._matched, self.at.poses, self.keypoints[rest], links.copy(), _END
        )
        seen |= np.bincount(rest, near, len(seen)) > 2 * SLIVER
        return seen & self.in_view

    @cached_property
    def distance(self) -> float:
        """Metres from the camera to the middle of the robot."""
        return max(float(np.linalg.norm(self.keypoints.mean(0))), 0.3)

    @property
    def pixel_size(self) -> float:
        """Metres across one of the camera's pixels on the robot. That goes by the depth and not by the distance, which
        at the edge of a wide view would excuse twice the misfit."""
        return max(float(self.keypoints[:, 2].mean()), 0.3) / self.problem.image.lens.pinhole[0]

    @cached_property
    def jacobians(self) -> Jacobians:
        poses, twists = self.at.poses, self.at.twists
        keypoints = point_jacobians(twists, self.fitter.robot.keypoint_links, self.keypoints)
        origins = point_jacobians(twists, np.arange(len(poses)), poses[:, :3, 3].copy())
        return Jacobians(keypoints, origins, twists[:, :, :3].transpose(0, 2, 1).copy())

    @cached_property
    def losses(self) -> Array:
        """Of each keypoint."""
        return self.fitter.keypoint_losses(self.problem, self.state)

    def score(self, links: Array | slice = slice(None), keypoints: Array | slice = slice(None)) -> float:
        """The log-likelihood, in patches, by which states of one robot are compared in one image."""
        return float(self.tally[links, SCORE].sum() - _KEYPOINT_SCORE * self.losses[keypoints].sum())

    @property
    def refuted(self) -> bool:
        """Whether the camera sees through the robot as a whole."""
        return bool(self.total[SEEN_THROUGH] > _CONTRADICTED * self.total[[MATCHED, SEEN_THROUGH]].sum() + SLIVER)

    @cached_property
    def sensor_noise(self) -> float:
        """The camera's own noise at that distance, in metres."""
        return sensor_noise(self.problem.image, self.distance)

    @cached_property
    def agreement(self) -> float:
        """The mean peak height of the keypoints in view, each discounted by its distance from the fit."""
        if self.problem.keypoints is None:
            return 0.0
        judged = self.fitter.judged
        in_view = self.in_view[judged]
        # On noisy depth, the fit and the network are both less exact.
        found = self.problem.keypoints._replace(spreads=np.hypot(self.problem.keypoints.spreads, self.noise.patch))
        losses = self.fitter.keypoint_losses(replace(self.problem, keypoints=found), self.state)
        agreements = (found.heights * np.exp(-losses))[judged]
        return float(agreements[in_view].sum() / max(in_view.sum(), 2 / 3 * len(judged), 1))

    def features(self, agreement: float) -> dict[str, float]:
        """What verification goes by. None of them depends on the robot's size."""
        matched, hidden, seen_through, unseen, outline, on_edge = (self.total[:CLOSE] + 0.01).tolist()
        return {
            "constant": 1.0,
            "agreement": agreement,
            "seen_through": np.sqrt(seen_through / (matched + seen_through)),
            "log_matched": np.log(matched / (matched + hidden + seen_through + unseen)),
            "on_edge": on_edge / (outline + 1),
            "log_misfit": np.log(self.noise.patch / self.fitter.sampler.spacing),
            "log_outline_misfit": np.log(self.noise.outline / self.fitter.sampler.spacing),
            "log_pixel_size": np.log(max(self.pixel_size / self.fitter.sampler.spacing, 0.5)),
            "log_sensor_noise": np.log(self.sensor_noise / self.fitter.sampler.spacing),
        }

    @cached_property
    def measured(self) -> Array:
        """The links whose place relative to the base the encoders give."""
        robot, has_encoder = self.fitter.robot, self.problem.supplied.has_encoder
        return np.asarray(~(robot.kinematics.moves @ (robot.shaping & ~has_encoder)) & has_encoder.any())

    @cached_property
    def given(self) -> Array:
        """The links whose pose follows from the encoders and the supplied camera pose alone."""
        supplied = self.problem.supplied
        if supplied.camera_from_base is None:
            return np.zeros(len(self.tally), bool)
        return np.asarray(~(self.fitter.robot.kinematics.moves @ ~supplied.has_encoder))

    @cached_property
    def beyond_doubt(self) -> Array:
        """The bodies that the image shows so plainly that nothing else could pass for them."""
        return np.asarray(self.tally[:, MATCHED] > 2 + 2 * self.tally[:, HIDDEN] + 15 * self.tally[:, SEEN_THROUGH])

    @cached_property
    def depth_equations(self) -> tuple[Array, Array]:
        """The depth term's normal equations, from the supported links alone."""
        equations = normal_equations(self.fitter.space, self.at, [])
        self.depth.add_pairs(self._pairs, self.at, 0.0, self.supported, *equations)
        return equations

    @cached_property
    def keypoint_equations(self) -> tuple[Array, Array]:
        term = self.fitter.keypoint_term(self.problem)
        return normal_equations(self.fitter.space, self.at, [term] if term else [])

    @cached_property
    def equations(self) -> tuple[Array, Array]:
        """The information and the gradient of this image alone, at the trust that the error model gives them."""
        errors, pairs = self.fitter.errors, zip(self.depth_equations, self.keypoint_equations, strict=True)
        hessian, gradient = (errors.depth_trust * depth + errors.keypoint_trust * points for depth, points in pairs)
        return hessian, gradient

    @cached_property
    def supplied(self) -> Prior:
        """The term of the supplied measurements that were used."""
        return self.fitter.supplied_term(self.problem)

    @property
    def information(self) -> Array:
        """All that this image and its supplied measurements add to a belief."""
        return np.asarray(self.equations[0] + self.supplied.information)

    @property
    def matched_shares(self) -> Array:
        """Of each link's surface that faces the camera. It tends to 1 as the robot itself hides the link."""
        return (self.tally[:, MATCHED] + 2 * SLIVER) / (self.tally[:, : UNSEEN + 1].sum(1) + 2 * SLIVER)

    @property
    def hidden_share(self) -> float:
        """How much of the surface that faces the camera is behind something else, or out of view."""
        return float(1 - self.total[[MATCHED, SEEN_THROUGH]].sum() / (self.total[: UNSEEN + 1].sum() + 1e-9))

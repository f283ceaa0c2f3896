"""The filter together with the hypotheses about faults, and how an image updates both."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.belief import Belief
from dspdh_ros.estimation.bounds import NEGLIGIBLE
from dspdh_ros.estimation.faults import GROSS, SOUND, precisions_of, suspects_of, weigh
from dspdh_ros.estimation.fit import FROM_NEARBY, Fit, Fitter, Problem
from dspdh_ros.estimation.linear import inverse, observe
from dspdh_ros.estimation.state import Prior, State, pose_difference
from dspdh_ros.geometry import Array

FIXED = np.radians(8)
"""The standard deviation below which a joint counts as fixed."""
_EXACT = 1e9
"""The information that holds a variable at its value."""
_MOST_ROUNDS = 3
"""How often one image may be fitted, because it shows more faults or the robot must be drawn anew."""


@dataclass(frozen=True, eq=False)
class Supplied:
    """What is known of a robot from elsewhere, and may be wrong."""

    encoders: Array
    """Joint positions, NaN where there is none."""
    camera_from_base: Array | None = None
    has_encoder: Array = field(init=False)
    has_encoders: bool = field(init=False)
    """Whether each joint has one, and whether any has."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_encoder", np.isfinite(self.encoders))
        object.__setattr__(self, "has_encoders", bool(self.has_encoder.any()))

    def nothing(self) -> "Supplied":
        """The same without the encoders and the camera pose."""
        return Supplied(np.full_like(self.encoders, np.nan))

    def imposed_on(self, state: State) -> State:
        """A state with the supplied values in place of its own."""
        base = state.base if self.camera_from_base is None else self.camera_from_base
        return State(base, np.where(self.has_encoder, self.encoders, state.positions), state.biases)


class Sources(NamedTuple):
    """What the faults are judged by, apart from the filter."""

    has_encoder: Array
    poses: dict[int, Array]
    """The supplied `camera_from_base` of each camera that has one."""
    noises: Array
    """Each camera's noise over a patch, in metres."""


class Conditional:
    """A belief, under any hypothesis about the faults. A hypothesis has a level for each of the filter's variables."""

    def __init__(self, belief: Belief, sources: Sources) -> None:
        self.belief, self.sources, at = belief, sources, belief.variables
        self._suspects = suspects_of(at, tuple(belief.bases), tuple(sources.poses), sources.has_encoder.tobytes())
        self._errors = belief.mean.copy()
        for camera, pose in sources.poses.items():
            self._errors[at.bases[camera]] -= pose_difference(belief.bases[camera], pose)
        self._precisions = precisions_of(self._suspects, sources.noises, belief.steady, belief.weight)

    def given(self, levels: Array) -> tuple[Array, Array]:
        """The vector's mean and covariance under one hypothesis."""
        indices, belief = self._suspects.indices, self.belief
        levels, rows = levels[indices], belief.variables.identity[indices]
        added = np.where(
            self._suspects.is_exact[indices] & (levels == SOUND), _EXACT, self._precisions[indices, levels]
        )
        return observe(belief.mean, belief.covariance, rows, np.diag(added), -added * self._errors[indices], 1.0)

    def as_seen(self, camera: int, gaussian: tuple[Array, Array]) -> tuple[State, Array]:
        """A mean and a covariance of the vector, as a camera's state and the covariance of its increment."""
        rows = self.belief.state_rows(camera)
        return self.belief.state(camera, gaussian[0]), rows @ gaussian[1] @ rows.T

    def prior(self, camera: int, levels: Array) -> Prior:
        """The belief under one hypothesis, for the fit of a camera's image."""
        mean, covariance = self.as_seen(camera, self.given(levels))
        return Prior(mean, inverse(covariance))

    def after(self, camera: int, fit: Fit, levels: Array) -> "Posterior":
        """The posterior after an image. `levels` are where the search for its hypotheses starts."""
        (has_encoder, poses, noises), hessian, gradient = self.sources, fit.hessian, fit.gradient
        for joint in fit.fitter.tool_rolls.tolist():
            if has_encoder[joint]:  # The image has no say against it, so that joint is marginalised.
                row = hessian[6 + joint]
                factors = row / (row[6 + joint] + 1e-6)
                hessian, gradient = hessian - np.outer(factors, row), gradient - factors * gradient[6 + joint]
        noises = noises.copy()
        noises[camera] = fit.noise.patch
        belief = self.belief.corrected(camera, fit.state, hessian, gradient, has_encoder)
        return Posterior(belief, Sources(has_encoder, poses, noises), levels)


class Posterior(Conditional):
    """A mixture of Gaussians: the belief under each likely hypothesis about the faults."""

    def __init__(self, belief: Belief, sources: Sources, start: Array) -> None:
        super().__init__(belief, sources)
        self._all, self._probabilities, self.cost = weigh(
            self._suspects, self._errors, belief.covariance, self._precisions, start
        )
        """`cost` is the log-odds against the state, because of the faults that it needs."""
        likely = self._probabilities.tolist()
        self.hypotheses = [(p, self._all[n]) for n, p in enumerate(likely[:20]) if p >= NEGLIGIBLE or not n]
        """The probability and the levels of each one that is not negligible, the likeliest first."""
        self.levels = self.doubts = self._all[0]
        """Those of the likeliest, and each variable's worst in any of them. Images are fitted under the second, since
        a fit that is held to a wrong measurement takes the readings that contradict it for outliers."""
        for _, levels in self.hypotheses[1:]:
            self.doubts = np.maximum(self.doubts, levels)
        self.best = self.given(self.levels)

    def with_belief(self, belief: Belief) -> "Posterior":
        """The same with a belief that has other cameras."""
        poses = {camera: pose for camera, pose in self.sources.poses.items() if camera in belief.bases}
        return Posterior(belief, self.sources._replace(poses=poses), self.levels)

    def fault_probability(self, variables: Array | int) -> float:
        """That any of these variables is not sound."""
        return float(self._probabilities @ (self._all[:, np.atleast_1d(variables)] != SOUND).any(1))

    def state(self, camera: int) -> State:
        """The likeliest state, as one camera sees it."""
        return self.belief.state(camera, self.best[0])

    @cached_property
    def joint_spreads(self) -> Array:
        """The joints' standard deviations, with a slide's converted to radians."""
        at = self.belief.variables
        return np.asarray(np.sqrt(self.best[1].diagonal()[at.positions]) / at.space.units)

    @cached_property
    def fixed_by_image(self) -> Array:
        """From 0 to 1, how far each joint is fixed by the images alone."""
        free = ~self.sources.has_encoder | (self.levels[self.belief.variables.offsets] == GROSS)
        return np.asarray(free / (1 + (self.joint_spreads / FIXED) ** 2))

    @cached_property
    def trusted_encoders(self) -> Array:
        """A mask of the joints whose encoders are sound."""
        return np.asarray(self.sources.has_encoder & (self.levels[self.belief.variables.offsets] == SOUND))

    def pose_level(self, camera: int) -> int:
        """How wrong a camera's supplied pose is. Having none is like having one that could be anything."""
        return int(self.levels[self.belief.variables.bases[camera].start]) if camera in self.sources.poses else GROSS

    def trusts_pose(self, camera: int) -> bool:
        return self.pose_level(camera) == SOUND


class Mode(NamedTuple):
    """One local maximum of the posterior after an image."""

    fit: Fit
    posterior: Posterior


def assimilate(
    fitter: Fitter,
    problem: Problem,
    camera: int,
    before: Conditional,
    levels: Array,
    slacks: Array,
    start: State | None = None,
    earlier: Fit | None = None,
) -> Mode:
    """Fit an image under the faults of `levels`, and again if the result shows more."""
    for _ in range(_MOST_ROUNDS):
        prior = before.prior(camera, levels)
        fit = fitter.refine(problem, prior, start or prior.mean, slacks, earlier)
        after = before.after(camera, fit, levels)
        if (after.levels <= levels).all() and fit.is_drawn_near(fit.poses, leeway=1.5):
            break
        levels, start, slacks, earlier = np.maximum(levels, after.doubts), after.state(camera), FROM_NEARBY, fit
    return Mode(fit, after)

"""Finding the modes of one image: each proposal is fitted as if nothing were known before, and then weighed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.belief import Belief, variables_of
from dspdh_ros.estimation.encoders import Encoders
from dspdh_ros.estimation.faults import GROSS
from dspdh_ros.estimation.fit import FROM_AFAR, FROM_BESIDE, FROM_NEARBY, Fit, Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.posterior import FIXED, Conditional, Mode, Sources, Supplied, assimilate
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.evidence import CERTAIN, SCANNED, presence
from dspdh_ros.tracking.limbs import Limb, whole_robot
from dspdh_ros.tracking.modes import Modes, Past, Rival, are_distinct, gain
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.proposals import Proposer

_PASSES = 3
SHAPES = 4
"""How many other shapes of a limb are tried against the depth image."""
HOPELESS, WEAK = -22.0, -8.0
"""The log-odds below which no other shape would make a first fit the robot, and below which none has."""


class Finding(NamedTuple):
    """What a search of one place found."""

    mode: Mode
    rivals: tuple[Rival, ...]
    presence: float
    scanned: Array
    """A mask of the joints whose other positions were tried."""

    @property
    def fit(self) -> Fit:
        return self.mode.fit

    @property
    def rank(self) -> float:
        """By which findings at different places compete. Of two robots, the one that needs no fault is ours."""
        return min(self.presence, CERTAIN - self.mode.posterior.cost) + 0.01 * self.presence


class Search:
    """One image, and the modes that have been found in it."""

    def __init__(self, fitter: Fitter, proposer: Proposer, observation: Observation, problem: Problem) -> None:
        self._fitter, self._proposer, self._observation, self._problem = fitter, proposer, observation, problem
        self._variables = variables_of(fitter.space, observation.cameras)
        self._lens_levels = np.zeros(self._variables.size, np.int64)
        self.modes: Modes
        self.fits = 0
        """How many the proposals have taken. It stands for time, and is the same on every computer."""

    @property
    def offered(self) -> Supplied:
        return self._observation.offered

    def fitted(self, start: State, trusting: bool, slacks: Array = FROM_AFAR, earlier: Fit | None = None) -> Mode:
        """The mode near a start. Unless `trusting`, the fit begins as if all that is supplied were wrong."""
        camera, levels = self._observation.camera, self._levels(trusting)
        before = self._before(start)
        mode = assimilate(self._fitter, self._problem, camera, before, levels, slacks, start, earlier)
        # Where the image says nothing against it, what is supplied takes the fit back.
        if not trusting and are_distinct(self._fitter, mode.fit.state, state := mode.posterior.state(camera)):
            mode = assimilate(self._fitter, self._problem, camera, before, mode.posterior.levels, FROM_NEARBY, state)
        return mode

    def _levels(self, trusting: bool) -> Array:
        at, levels = self._variables, self._lens_levels.copy()
        if not trusting:
            levels[at.offsets] = levels[at.bases[self._observation.camera]] = GROSS
        return levels

    def trusting(self, start: State) -> Mode:
        """The mode near a start if all that is supplied is sound, whatever the image says of that, at its own noise."""
        sound = np.zeros(self._variables.size, np.int64)
        prior = self._before(start).prior(self._observation.camera, sound)
        fit = self._fitter.refine(self._problem, prior, start, FROM_AFAR)
        return self.weighed(
            self._fitter.refine(self._problem._replace(noise=fit.noise), prior, fit.state, earlier=fit), sound
        )

    def weighed(self, fit: Fit, levels: Array) -> Mode:
        """A fit from elsewhere, as a mode of this image alone."""
        return Mode(fit, self._before(fit.state).after(self._observation.camera, fit, levels))

    def _before(self, start: State) -> Conditional:
        offered, camera, cameras = self.offered, self._observation.camera, self._observation.cameras
        belief = Belief.wide(self._variables, camera, start)
        if offered.has_encoders:
            belief = belief.with_encoders(Encoders.first(0.0, offered.encoders))
        poses = {} if offered.camera_from_base is None else {camera: offered.camera_from_base}
        return Conditional(belief, Sources(offered.has_encoder, poses, np.full(cameras, self._problem.noise.patch)))

    def lead_with(self, mode: Mode, rivals: tuple[Rival, ...] = (), past: Past | None = None) -> None:
        """Make a mode the leader, and assume its faults of the camera in all further fits."""
        self.modes = Modes(mode, self._observation.camera, self._observation.stamp, rivals, past)
        biases = self._variables.biases[self._observation.camera]
        self._lens_levels[biases] = mode.posterior.doubts[biases]

    def try_all(self, starts: Iterable[State], limb: Limb, handicap: float = 0.0, slacks: Array = FROM_AFAR) -> None:
        """Let each start that is new challenge the leader in one limb."""
        for start in starts:
            start = limb.grafted(self.modes.leader.fit.state, start)
            if self.modes.is_new(start):
                self._try(start, False, limb, handicap, slacks)

    def _try(self, start: State, trusting: bool, limb: Limb, handicap: float, slacks: Array) -> None:
        """Most proposals are far behind after one fit, and are spared the rest of the work."""
        before, camera, levels = self._before(start), self._observation.camera, self._levels(trusting)
        fit = self._fitter.refine(self._problem, before.prior(camera, levels), start, slacks)
        self.fits += 1
        if gain(self.modes.leader.fit, fit, limb) > -CERTAIN - self.modes.leader.posterior.cost:
            self.fits += 1
            self.modes.challenge(self.fitted(fit.state, trusting, FROM_NEARBY[1:-1], fit), limb, handicap)

    def try_supplied(self) -> None:
        """Let the state that is supplied challenge the leader, and the leader as the supplied values would turn it."""
        leader, whole = self.modes.leader.fit.state, whole_robot(self._fitter.robot)
        for start in (self.offered.imposed_on(leader), self._proposer.aligned(leader, self.offered)):
            self.modes.challenge(self.fitted(start, trusting=True), whole)
        self._try_encoders()

    def _try_encoders(self) -> None:
        """Where little of the robot is in view, a fit may have that part right and the rest anywhere."""
        leader, robot = self.modes.leader, self._fitter.robot
        is_settled = self._presence > CERTAIN and leader.posterior.trusted_encoders[robot.shaping].all()
        if self.offered.has_encoder[robot.shaping].all() and not is_settled:
            for start in self._proposer.round_best_link(leader.fit, self.offered):
                self._try(start, True, whole_robot(robot), 0.0, FROM_BESIDE)

    def compare(self, rival: Rival) -> None:
        """Let a rival from an earlier image challenge the leader again."""
        start = rival.beside(self._fitter, self.modes.leader.fit.state)
        self.modes.challenge(self.fitted(start, False, FROM_NEARBY), rival.limb, known=rival)

    def scan(self, joint: int, tried: int = 0, most_fits: float = np.inf) -> int | None:
        """Try the other positions of one joint, but for so many that have been `tried`.

        It stops once this search has made `most_fits`, and then returns how many have been tried.
        """
        proposer = self._proposer
        limb = next((limb for limb in proposer.limbs if limb.joints[joint]), whole_robot(self._fitter.robot))
        for number, starts in enumerate(proposer.turned(self.modes.leader, self._observation.camera, limb, joint)):
            if starts and number >= tried:
                if self.fits >= most_fits:
                    return number
                self.try_all(starts, limb, slacks=FROM_BESIDE)
        return None

    def grow(self, limb: Limb, handicap: float = 0.0, most_fits: float = np.inf) -> None:
        """Try the places that the image suggests for a limb's weakly supported ends."""
        for start in self._proposer.grown(self.modes.leader, self._observation.camera, limb):
            self.try_all([start], limb, handicap, FROM_BESIDE)
            if self.fits >= most_fits:
                break

    def find(self, bases: Sequence[Array] = (), scan_from: float = np.inf) -> Finding | None:
        """Search from the keypoints, from what is supplied, and from each `camera_from_base` in `bases`.

        The joints are scanned if the log-odds are over `scan_from`. It is None if there is nothing to start from.
        """
        fitter, proposer, offered, found = (
            self._fitter,
            self._proposer,
            self._observation.offered,
            self._problem.keypoints,
        )
        found = found if found and found.heights.any() else None
        shapes, whole = proposer.shapes(found, offered) if found else [], whole_robot(fitter.robot)
        starts = [(start, True) for start in self._trusting_starts(found, bases)]
        if found:
            if starts and offered.has_encoders:
                starts += [(state, False) for state in proposer.one_encoder_off(found, starts[0][0], offered)[:SHAPES]]
            starts.append((proposer.best(shapes), False))
        if not starts:
            return None
        self.lead_with(self.fitted(*starts[0]))
        for start in starts[1:]:
            self.modes.challenge(self.fitted(*start), whole)
        # The first fits assume little noise, so a noisy image can be hopeless although the network is sure.
        if self._presence > HOPELESS or self.modes.leader.fit.keypoint_scores.sum() > CERTAIN:
            self._try_encoders()
            self._adopt_noise()
            for limb in proposer.limbs if found else ():
                self.try_all(proposer.plausible(shapes, self.modes.leader.fit.state, limb)[:SHAPES], limb)
            self._adopt_noise()
        scanned = np.zeros_like(proposer.scanned)
        if self._presence > scan_from:
            scanned = self._scan_all()
        return Finding(self.modes.leader, self.modes.rivals, self._presence, scanned)

    def against(self, found: Finding, other: Finding) -> Finding:
        """What this search found, with another search's result as a rival if that comes near it."""
        self.modes.challenge(other.mode, whole_robot(self._fitter.robot))
        return found._replace(mode=self.modes.leader, rivals=self.modes.rivals)

    def _trusting_starts(self, found: Keypoints | None, bases: Sequence[Array]) -> list[State]:
        fitter, offered = self._fitter, self._observation.offered
        posed, has_pose = offered.imposed_on(fitter.space.neutral), offered.camera_from_base is not None
        starts = [posed._replace(base=base) for base in bases]
        if has_pose and (found or offered.has_encoders):
            starts.insert(0, posed)
        if found and offered.has_encoders:
            starts.append(self._proposer.placed(posed.positions, found))
        if found:
            starts = [
                fitter.to_keypoints(found, start, np.r_[[start is posed] * 6, offered.has_encoder]) for start in starts
            ]
        return starts

    def _scan_all(self) -> Array:
        """Scan each joint that seems to be known, and again those that a later scan has moved. Return their mask."""
        space, proposer, first = self._fitter.space, self._proposer, self.modes.leader
        for limb in proposer.limbs:
            self.grow(limb)
        scanned_at = np.full(len(space.units), np.nan)

        def is_scanned() -> Array:
            moves = space.kinematics.wrapped(self.modes.leader.fit.state.positions - scanned_at)
            return np.asarray(abs(moves) < 3 * FIXED * space.units)

        for joint in np.tile(np.flatnonzero(proposer.scanned), _PASSES).tolist():
            if not is_scanned()[joint] and self.modes.leader.posterior.joint_spreads[joint] < SCANNED:
                self.modes.was_upset = False
                self.scan(joint)
                if not self.modes.was_upset:
                    scanned_at[joint] = self.modes.leader.fit.state.positions[joint]
        if self.modes.leader is not first:  # The new leader has mirror images of its own.
            for limb in proposer.limbs:
                for mirror in limb.mirrors:
                    starts = proposer.mirrored(self.modes.leader, self._observation.camera, limb, mirror)
                    self.try_all(starts, limb, slacks=FROM_BESIDE)
            self._adopt_noise()
        return is_scanned()

    def _adopt_noise(self) -> None:
        """Fit the leader again with the noise that it shows once no fault is left to add to that."""
        fit, camera, doubting = self.modes.leader.fit, self._observation.camera, np.full(self._variables.size, GROSS)
        for _ in range(2):
            self._problem = self._problem._replace(noise=fit.noise)
            prior = self._before(fit.state).prior(camera, doubting)
            fit = self._fitter.refine(self._problem, prior, fit.state, FROM_NEARBY, fit)
        self._problem = self._problem._replace(noise=fit.noise)
        mode = assimilate(
            self._fitter, self._problem, camera, self._before(fit.state), doubting, FROM_NEARBY, fit.state, fit
        )
        self.lead_with(mode, self.modes.rivals)

    @property
    def _presence(self) -> float:
        return presence(self.modes.leader, self._observation.camera)

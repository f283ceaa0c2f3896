"""The camera's depth scale, as the robot's known size shows it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.priors import SCALE_SPREAD, Supplied
from dspdh_ros.estimation.state import difference

_WRONG_SCALE = 0.05
"""The prior probability that a camera's scale is wrong."""
_COVERED = 0.075
"""The probability of a wrong scale from which the bounds allow for it in full. A 95% bound cannot leave out a case
that is much likelier than 5%."""
_TAILS = 8
"""The degrees of freedom of Student's t for a measured scale. A partly hidden robot now and then gives a wild one."""
_SUSPECT = 1.0
"""Spreads from the nominal scale beyond which a fit is repeated with the scale set free."""
_SECONDS = 0.5
"""The time constant of the average over images."""


class ScaleEstimate(NamedTuple):
    """What images say of the logarithm of the factor that would correct the depth, with no prior.

    There are two hypotheses: the camera is sound, and its scale has the `usual` spread; or the scale is wrong.
    """

    mean: float
    spread: float
    usual: float

    @classmethod
    def of(cls, fit: Fit) -> "ScaleEstimate":
        """From one image. Encoders and a supplied camera pose have no say, so their errors cannot pass for scale."""
        estimate = cls._linear(fit)
        if fit.problem.supplied.nominal_scale and abs(estimate.mean) > _SUSPECT * np.hypot(
            estimate.spread, estimate.usual
        ):
            # The robust losses hide most of a large error from a fit that is held to the wrong scale.
            free = replace(fit.problem, supplied=replace(fit.problem.supplied, nominal_scale=False), prediction=None)
            for _ in range(2):
                fit = fit.fitter.refine(replace(free, noise=fit.noise), fit.state, fit)
            return cls._linear(fit)
        return estimate

    @classmethod
    def _linear(cls, fit: Fit) -> "ScaleEstimate":
        space, camera, (hessian, gradient) = fit.fitter.space, fit.problem.camera, fit.equations
        free = Supplied(np.full(len(fit.state.positions), np.nan), nominal_scale=False).prior(space, camera)
        errors, index = fit.fitter.errors, space.bias(camera)
        pull = free.information @ difference(fit.state, free.mean._replace(base=fit.state.base))
        column = np.linalg.solve(hessian + free.information + np.eye(space.size), np.eye(space.size)[index])
        mean = fit.state.biases[index - space.biases.start] + column @ (gradient + pull)
        return cls.without_prior(mean, column[index], SCALE_SPREAD, errors, fit.noise.patch)

    @classmethod
    def without_prior(
        cls, mean: float, variance: float, prior: float, errors: ErrorModel, noise: float
    ) -> "ScaleEstimate":
        """From a solution that included a prior of the spread `prior` about the nominal scale."""
        information = max(1 / variance - prior**-2, 10.0)
        return cls(
            mean / variance / information,
            errors.scale_caution / np.sqrt(information),
            float(errors.scale_spread(noise)),
        )

    def followed_by(self, later: "ScaleEstimate", seconds: float) -> "ScaleEstimate":
        """A running average by information. It is no surer than one image, since their errors repeat."""
        share = 1 - np.exp(-seconds / _SECONDS)
        old, new = (1 - share) / self.spread**2, share / later.spread**2
        return ScaleEstimate((old * self.mean + new * later.mean) / (old + new), (old + new) ** -0.5, later.usual)

    @property
    def probability(self) -> float:
        """That the scale is wrong, allowing for a wild measurement."""
        return self._probability(_TAILS)

    @property
    def probability_at_face_value(self) -> float:
        """The same with normal errors: for a scale that many frames agree on, and for a bound, which it widens."""
        return self._probability(1e6)

    @property
    def is_suspect(self) -> bool:
        """Whether the bounds allow in full for a wrong scale."""
        return self.probability_at_face_value >= _COVERED

    def _probability(self, tails: float) -> float:
        wrong, sound = (self.spread**2 + prior**2 for prior in (SCALE_SPREAD, self.usual))
        log_wrong, log_sound = (
            -0.5 * (np.log(variance) + (tails + 1) * np.log1p(self.mean**2 / variance / tails))
            for variance in (wrong, sound)
        )
        return float(1 / (1 + (1 / _WRONG_SCALE - 1) * np.exp(log_sound - log_wrong)))

    def error(self, corrected: bool, wary: bool = False) -> float:
        """The root mean square of the relative error that remains, if the scale is or is not taken to be wrong.

        A wrong scale is wrong in every image of that camera, so a stated bound is `wary`: it covers that case in full
        once the case has the probability `_COVERED`.
        """
        wrong, sound = (prior**2 / (prior**2 + self.spread**2) for prior in (SCALE_SPREAD, self.usual))
        if corrected:
            return float(self.spread * np.sqrt(wrong))
        if_wrong = (self.mean * (wrong - sound)) ** 2 + wrong * self.spread**2
        doubt = self.probability_at_face_value
        if wary:
            doubt = max(doubt, min((doubt - _WRONG_SCALE) / (_COVERED - _WRONG_SCALE), 1.0))
        return float(np.sqrt(doubt * if_wrong + (1 - doubt) * sound * self.spread**2))

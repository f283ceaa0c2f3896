"""The best explanation of one image: a state, and which of the supplied measurements to believe."""

from dataclasses import replace
from typing import NamedTuple

from dspdh_ros.estimation.fit import Fit, Fitter, Problem
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimation.scale import ScaleEstimate
from dspdh_ros.tracking import blame, gating
from dspdh_ros.tracking.search import Finding, Search
from dspdh_ros.tracking.verification import TO_FIND, Check, evidence

MOST_REVISIONS = 4
"""How often, in one image, a measurement may be left out or taken back."""


class Explanation(NamedTuple):
    """A finding that has been judged."""

    finding: Finding
    check: Check
    scale: ScaleEstimate
    evidence: float

    @property
    def fit(self) -> Fit:
        return self.finding.fit


class Explainer:
    """The gates find a measurement that is slightly wrong. One that is far off leaves the fit out of the image's
    reach, so it is found by comparing with a search that is given nothing."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self.search = fitter, Search(fitter)

    def __call__(self, problem: Problem, stamp: float) -> Explanation:
        """`problem.supplied` is all that is on offer."""
        offered = problem.supplied
        trusting = self.judged(self.search(problem), offered, stamp)
        if not offered.count:
            return trusting
        if instead := blame.without_first_encoder(trusting.fit, offered):
            judged = self.judged(Finding(instead, []), offered, stamp)
            trusting = trusting if judged.fit.problem.supplied.camera_from_base is None else judged
        stands, free = trusting.evidence > TO_FIND, None
        if problem.keypoints and problem.keypoints.heights.any():
            free = self.judged(self.search(replace(problem, supplied=offered.nothing())), offered.nothing(), stamp)
        if free is None or free.evidence < TO_FIND:
            swept = blame.sweep_suspect_joints(trusting.fit)
            return self.judged(Finding(swept, []), offered, stamp) if swept else trusting
        if stands and not blame.beats(free.fit, trusting.fit):
            return trusting
        believed = blame.without_outliers(self.search, free.fit, offered)
        if believed.count == offered.count and (rolled := blame.without_worst_roll(free.fit, trusting.fit)):
            return self.judged(Finding(rolled, []), offered, stamp)
        if stands and offered.has_encoder.any() and not believed.count:
            return trusting  # ours may be hidden, and this another robot
        blaming = self.judged(self.search(replace(problem, supplied=believed)), offered, stamp)
        return blaming if blaming.evidence > TO_FIND else free

    def judged(self, finding: Finding, offered: Supplied, stamp: float) -> Explanation:
        """After the gates have had their say."""
        for remaining in reversed(range(MOST_REVISIONS + 1)):
            fit = finding.fit
            check, scale = Check.of(fit, stamp), ScaleEstimate.of(fit)
            supplied = gating.revised(fit, offered, check, scale) if remaining and not fit.refuted else None
            if supplied is None:
                break
            for _ in range(2):  # the noise that the first fit showed included its misfit
                fit = self._fitter.refine(replace(fit.problem, supplied=supplied, noise=fit.noise), fit.state)
            finding = finding._replace(fit=fit)
        return Explanation(finding, check, scale, evidence(fit, check.agreement))

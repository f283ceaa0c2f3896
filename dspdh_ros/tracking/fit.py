"""A state that was refined against one depth image, and the verdict on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.tracking.skin import FREE, HIDDEN, MATCH, OUTLINE, THROUGH, Skin
from dspdh_ros.tracking.solver import State, Targets

TO_FIND = 1.5
"""The evidence needed to accept a robot out of nowhere."""


@dataclass
class Fit:
    """Arrays have a row per link or per keypoint."""

    state: State
    poses: Array
    skin: Skin
    drawn_at: Array
    """The poses for which the skin was found."""
    targets: Targets
    losses: Array
    agreement: float
    """The mean peak height of the published keypoints, discounted where the fit lies elsewhere."""
    tally: Array
    """What the image shows of each link: see `skin.compare`."""
    link_hessians: Array
    link_gradients: Array
    residual: float
    """Median distance from the skin to the readings paired with it, in metres."""
    misfit: float
    """The distance within which four fifths of them lie."""
    scale: float
    """1, or the robot's share of the surface of the smallest robot that the evidence was fitted to."""

    @cached_property
    def total(self) -> Array:
        """The tally over all links."""
        return np.asarray(self.tally.sum(0) + 1e-9)

    def score(self, links: Array | slice = slice(None), keypoints: Array | slice = slice(None)) -> float:
        """Square metres for the state, less those against it. For comparing states of one robot in one image."""
        tally = self.tally[links].sum(0)
        area = tally[MATCH] - 2 * tally[THROUGH] - 0.25 * tally[HIDDEN] + 0.5 * tally[FREE]
        return float(area - 0.0005 * self.losses[keypoints].sum())

    @cached_property
    def evidence(self) -> float:
        """Log-odds that this is the robot, and not something else in which the network and the fit find one.

        A logistic regression on 1,931 simulated fits: to the robot, to other robots, to clutter, and upside down.
        """
        total, distance = self.total, max(self.state.base[2, 3], 1.0)
        right, free = total[MATCH] / (total[MATCH] + total[THROUGH]), total[FREE] / total[OUTLINE]
        size = np.log(min(total[MATCH] / self.scale, 0.4) / 0.06)
        return float(
            12.6 * self.agreement + 15.5 * right + 8.5 * free - 840 * self.misfit / distance**0.5 + 2.8 * size - 19.9
        )

    @cached_property
    def contradicted(self) -> Array:
        """The links through which the camera sees."""
        match, through = self.tally[:, MATCH], self.tally[:, THROUGH]
        return np.asarray(through > 0.25 * (match + through) + 0.0006)

    @cached_property
    def confirmed(self) -> Array:
        """The links that the image shows where they should be."""
        match, hidden = self.tally[:, MATCH], self.tally[:, HIDDEN]
        return np.asarray(~self.contradicted & (match > 0.3 * (match + hidden)))

    @cached_property
    def plain(self) -> Array:
        """The links that it shows so clearly that a peak elsewhere must be the network's mistake."""
        match, hidden, through = self.tally[:, [MATCH, HIDDEN, THROUGH]].T
        return np.asarray((match > 0.002) & (match > 2 * hidden) & (match > 15 * through))

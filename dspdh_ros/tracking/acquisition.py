"""Searching for a robot that has no track: the order of the methods, and how much of the work each image gets."""

from collections.abc import Callable
from itertools import chain, zip_longest

from dspdh_ros.reasons import Reason
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.finder import Finder, best_of
from dspdh_ros.tracking.track import Observation
from dspdh_ros.tracking.verification import CERTAIN, TO_FIND
from dspdh_ros.tracking.voter import Voter

_LIKELIEST_EVERY = 3
"""Every so many images of a stream, the scan returns to its likeliest view."""
_LOOKS_ALIKE = 0.4
"""The agreement with the network above which a refused fit is given as the reason why there is no robot."""
_REMEMBERED = 2.0
"""Seconds for which that reason is kept, because most of the following images are searched in other views."""


class Acquisition:
    """The first image is searched in every view, and later ones in one view each.

    For a `live` camera no image is searched for long: the first is like the others, and voting runs in the background.
    """

    def __init__(self, finder: Finder, live: bool) -> None:
        self._finder, self._live = finder, live
        self._voter = Voter(finder.fitter, background=live)
        self._images = 0
        self._view = 0
        self.tried: list[Explanation] = []
        """Every candidate from the latest image, verified or not."""
        self.why_nothing = Reason.NOT_FOUND
        self._reason_stamp = 0.0
        self._accept: Callable[[Explanation], bool] = bool

    def find(self, observation: Observation, accept: Callable[[Explanation], bool] = bool) -> Explanation | None:
        """The best verified robot that `accept` allows.

        Point-pair voting is tried before the general network, but after a network that was trained for this robot.
        """
        self._accept = accept
        by_network = self._in_one_view if self._live or self._images else self._in_every_view
        methods: list[Callable[[Observation], None]] = [by_network, self._by_voting]
        if self._finder.is_general and observation.offered.camera_from_base is None:
            methods.reverse()
        self._images += 1
        self.tried = []
        for method in methods:
            method(observation)
            if self._accepted:
                break
        best = best_of(self._accepted)
        self._note_reason([] if best else self.tried, observation.stamp)
        return best

    @property
    def _accepted(self) -> list[Explanation]:
        return list(filter(self._accept, self._finder.verified(self.tried)))

    def _note_reason(self, refused: list[Explanation], stamp: float) -> None:
        if any(explanation.evidence > TO_FIND for explanation in refused):
            self.why_nothing, self._reason_stamp = Reason.OUTSIDE_WORKSPACE, stamp
        elif any(explanation.check.agreement > _LOOKS_ALIKE for explanation in refused):
            self.why_nothing, self._reason_stamp = Reason.REFUSED, stamp
        elif stamp - self._reason_stamp > _REMEMBERED:
            self.why_nothing = Reason.NOT_FOUND

    def voted(self, observation: Observation) -> list[Explanation]:
        """The best of what voting proposes, if a vote has ended."""
        return self._finder.posed(observation, self._voter.bases(observation))

    def _by_voting(self, observation: Observation) -> None:
        self.tried += self.voted(observation)

    def _in_every_view(self, observation: Observation) -> None:
        """Stop when a robot is certain, or when one is verified and all views at its distance have been searched."""
        finder = self._finder
        for views in finder.rounds(observation):
            for view in views:
                self.tried += finder.explanations(observation, view(), self.tried)
                if any(explanation.evidence > CERTAIN for explanation in self._accepted):
                    break
            if self._accepted:
                break

    def _in_one_view(self, observation: Observation) -> None:
        views = list(filter(None, chain.from_iterable(zip_longest(*self._finder.rounds(observation)))))
        returning = self._images % _LIKELIEST_EVERY == 1
        if not returning:
            self._view += 1
        self.tried += self._finder.explanations(observation, views[0 if returning else self._view % len(views)]())

"""In what order a robot is looked for, and how much of that each image gets."""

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
_LOOKS_ALIKE, _REMEMBERED = 0.4, 2.0
"""The network's agreement at which a fit that was refused counts as a candidate, and the seconds for which it then
explains why there is no robot. Most images are searched in other views."""


class Acquisition:
    """The first image is searched in every view, and later ones in one view each.

    For a `live` camera no image is searched for long: the first is like the others, and voting runs in the background.
    """

    def __init__(self, finder: Finder, live: bool) -> None:
        self._finder, self._live, self._voter = finder, live, Voter(finder.fitter, background=live)
        self._images, self._view = 0, 0
        self.tried: list[Explanation] = []
        """All that the latest image gave, verified or not."""
        self.why_nothing, self._explained = Reason.NOT_FOUND, 0.0
        self._accept: Callable[[Explanation], bool] = bool

    def find(self, observation: Observation, accept: Callable[[Explanation], bool] = bool) -> Explanation | None:
        """The best verified robot that `accept` allows. Voting precedes the general network, and follows a robot's."""
        self._accept = accept
        by_network = self._in_one_view if self._live or self._images else self._in_every_view
        ways: list[Callable[[Observation], None]] = [by_network, self._by_voting]
        self._images, self.tried = self._images + 1, []
        voting_first = self._finder.is_general and observation.offered.camera_from_base is None
        for way in ways[:: -1 if voting_first else 1]:
            way(observation)
            if self._wanted:
                break
        best = best_of(self._wanted)
        self._explain([] if best else self.tried, observation.stamp)
        return best

    @property
    def _wanted(self) -> list[Explanation]:
        return list(filter(self._accept, self._finder.verified(self.tried)))

    def _explain(self, refused: list[Explanation], stamp: float) -> None:
        if any(explanation.evidence > TO_FIND for explanation in refused):
            self.why_nothing, self._explained = Reason.OUTSIDE_WORKSPACE, stamp
        elif any(explanation.check.agreement > _LOOKS_ALIKE for explanation in refused):
            self.why_nothing, self._explained = Reason.REFUSED, stamp
        elif stamp - self._explained > _REMEMBERED:
            self.why_nothing = Reason.NOT_FOUND

    def voted(self, observation: Observation) -> list[Explanation]:
        """The best of what voting proposes, if a vote has ended."""
        return self._finder.posed(observation, self._voter.bases(observation))

    def _by_voting(self, observation: Observation) -> None:
        self.tried += self.voted(observation)

    def _in_every_view(self, observation: Observation) -> None:
        """Until a robot is certain, or one has been verified and the views at its distance are through."""
        finder = self._finder
        for views in finder.rounds(observation):
            for view in views:
                self.tried += finder.explanations(observation, view(), self.tried)
                if any(explanation.evidence > CERTAIN for explanation in self._wanted):
                    break
            if self._wanted:
                break

    def _in_one_view(self, observation: Observation) -> None:
        views = list(filter(None, chain.from_iterable(zip_longest(*self._finder.rounds(observation)))))
        returning = self._images % _LIKELIEST_EVERY == 1
        self._view += not returning
        self.tried += self._finder.explanations(observation, views[0 if returning else self._view % len(views)]())

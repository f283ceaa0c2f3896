"""Searching for a robot that has no track: the order of the methods, and how much of the work each image gets."""

from collections import defaultdict
from collections.abc import Callable

from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.empty_image import why_empty
from dspdh_ros.tracking.evidence import CERTAIN, PRIOR, SURE
from dspdh_ros.tracking.finder import Finder, best_of
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import WEAK, Finding
from dspdh_ros.tracking.voter import Voter

_LIKELIEST_EVERY = 3
"""Every so many images of a stream, the scan returns to its likeliest view."""
_LOOKS_ALIKE = 0.45
"""The mean peak height above which a refused fit is given as the reason why there is no robot."""
_REMEMBERED = 2.0
"""Seconds for which that reason is kept, because most of the following images are searched in other views."""
_A_MOMENT = 0.49
"""Seconds between the images that are kept, to tell what has moved since."""


class Acquisition:
    """The first image is searched in every view, and later ones in one view each.

    For a `live` camera no image is searched for long: the first is like the others, and voting runs in the background.
    """

    def __init__(self, finder: Finder, live: bool) -> None:
        self._finder, self._live = finder, live
        self._voters: dict[int, Voter] = defaultdict(lambda: Voter(finder.fitter, background=live))
        self._kept: dict[int, list[tuple[float, DepthImage]]] = defaultdict(list)
        self._has_searched = False
        self._images = 0
        self._view = 0
        self.tried: list[Finding] = []
        """Every candidate from the latest image, verified or not."""
        self.why_nothing = Reason.NOT_FOUND
        self._reason_stamp = 0.0
        self._accept: Callable[[Finding], bool] = bool

    def find(self, observation: Observation, accept: Callable[[Finding], bool] = bool) -> Finding | None:
        """The best robot that is worth following, and that `accept` allows.

        Point-pair voting is tried before the general network, but after a network that was trained for this robot.
        """
        self._accept, observation = accept, self.with_earlier(observation)
        by_network = self._in_next_view if self._live or self._has_searched else self._in_every_view
        methods: list[Callable[[Observation], None]] = [by_network, self._by_voting]
        if self._finder.is_general:
            methods.reverse()
        self._has_searched = True
        offered = observation.offered
        self.tried = [] if offered.camera_from_base is None else self._where_supplied(observation)
        for method in methods:
            if not self._accepted(CERTAIN) and not why_empty(observation.image):
                method(observation)
        best = best_of(self._accepted(WEAK + SURE / 2))
        if best and best.presence <= PRIOR and self._voters[observation.camera].is_on_first_vote:
            return None  # Only the supplied pose speaks for it, and the image may yet show the robot elsewhere.
        if best and self._finder.is_mirrored(observation, best):
            self.why_nothing, self._reason_stamp = Reason.MIRRORED, observation.stamp
            return None
        self._note_reason([] if best and best.presence > SURE else self.tried, observation.stamp)
        return best

    def with_earlier(self, observation: Observation) -> Observation:
        """An observation with the image of a moment ago, if a search has seen one."""
        stamp, kept = observation.stamp, self._kept[observation.camera]
        kept[:] = [(then, image) for then, image in kept if 0 < stamp - then < 3 * _A_MOMENT]
        earlier = kept[0][1] if kept and kept[0][1].pixels.shape == observation.image.pixels.shape else None
        if not kept or stamp - kept[-1][0] > _A_MOMENT:
            kept.append((stamp, observation.image.copied()))
        return observation._replace(earlier=earlier)

    def _accepted(self, least: float) -> list[Finding]:
        return list(filter(self._accept, self._finder.verified(self.tried, least)))

    def _note_reason(self, refused: list[Finding], stamp: float) -> None:
        peaks = [found.fit.problem.keypoints for found in refused]
        if any(found.presence > SURE for found in refused):
            self.why_nothing, self._reason_stamp = Reason.OUTSIDE_WORKSPACE, stamp
        elif any(found.heights[self._finder.fitter.judged].mean() > _LOOKS_ALIKE for found in peaks if found):
            self.why_nothing, self._reason_stamp = Reason.REFUSED, stamp
        elif stamp - self._reason_stamp > _REMEMBERED:
            self.why_nothing = Reason.NOT_FOUND

    def voted(self, observation: Observation) -> list[Finding]:
        """The best of what motion proposes, and of what voting does, if a vote has ended."""
        voter = self._voters[observation.camera]
        proposed = (list(filter(self._finder.in_workspace, bases)) for bases in voter.bases(observation))
        return [found for bases in proposed if bases for found in self._finder.find(observation, None, bases)]

    def _where_supplied(self, observation: Observation) -> list[Finding]:
        finder = self._finder
        state = observation.offered.imposed_on(finder.fitter.space.neutral)
        keypoints = finder.look_at(observation.image, *finder.target(state), widely=True)[0]
        return finder.find(observation, keypoints if keypoints.heights.any() else None)

    def _by_voting(self, observation: Observation) -> None:
        self.tried += self.voted(observation)

    def _in_every_view(self, observation: Observation) -> None:
        """Stop when a robot is certain, or when one is verified and all views at its distance have been searched."""
        finder = self._finder
        for views in finder.scan.rounds(observation.image):
            for view in views:
                self.tried += finder.in_view(observation, view(), self.tried, WEAK / 2)
                if self._accepted(CERTAIN):
                    break
            if self._accepted(PRIOR):
                break

    def _in_next_view(self, observation: Observation) -> None:
        self.tried += self.in_one_view(observation)

    def in_one_view(self, observation: Observation) -> list[Finding]:
        """What the network finds in the scan's next view."""
        views = self._finder.scan.interleaved(observation.image)
        returning = self._images % _LIKELIEST_EVERY == 0
        self._images, self._view = self._images + 1, self._view + (not returning)
        return self._finder.in_view(observation, views[0 if returning else self._view % len(views)]())

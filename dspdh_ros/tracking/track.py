"""The robot in one frame, with what the tracker carries to the next."""

from dataclasses import dataclass

from dspdh_ros.geometry import Array
from dspdh_ros.tracking.certainty import Bounds, Certainty
from dspdh_ros.tracking.fit import TO_FIND, Fit
from dspdh_ros.tracking.solver import State


@dataclass
class Track:
    """The robot in one frame, with what is carried to the next."""

    fit: Fit
    certainty: Certainty
    rivals: list[State]
    """Other states that the image supported about as well, when it was last asked."""
    doubt: Bounds | None
    """How far off they were."""
    velocity: Array
    anchor: Array
    """Information about the base: that of the best recent frame, since errors repeat from frame to frame."""
    excused: Array
    """Contradicted links that a search could not place better; real robots lack covers that URDFs have."""
    calibrated: bool
    """The supplied camera pose was used."""
    trust: float
    """The evidence, averaged over the last second or so."""
    seen: float
    plain: Array
    """The matched area, and the links that were plain to see, at the last search."""
    settled: int = 1
    """Frames for which the base has rested."""
    searched: int = 0
    """Frames since the last search."""
    regained: bool = False
    """A joint has just come back into view, or out of a singular pose, and may have come back mirrored."""
    refuted: bool = False
    """The last search tried a supplied pose, and the image did not bear it out."""
    moved: bool = False

    @property
    def to_keep(self) -> float:
        """The evidence needed in the next frame. Only a robot that was plain to see may be half hidden."""
        return max(min(TO_FIND + 3 - self.trust, TO_FIND - 1), -3.0)

    @property
    def bounds(self) -> Bounds:
        """The fit's, widened by the doubt."""
        return self.certainty.bounds.widened(self.doubt)

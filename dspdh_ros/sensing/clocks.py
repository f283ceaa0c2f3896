"""Relating the stamps of joint states or TF to those of the images, which may come from another clock."""

from collections import defaultdict, deque
from statistics import median

from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Series

_OTHER_CLOCK = 5.0
"""Seconds. If messages that arrive together are stamped further apart, no delay explains it: the clocks differ."""
_SUSPICIOUS = 0.5
"""Seconds. A smaller difference is the usual delay of a camera. A larger one may be either a delay or a clock."""
_IMAGES = 31
"""The number of images over which the difference is averaged."""


class ClockOffset:
    """Finds what to add to an image's stamp to look up one sender's samples.

    That is the user's offset, normally zero. If the sender is plainly on another clock, or sets no stamps, its samples
    are paired with the images by their times of arrival, which ignores the camera's delay.
    """

    def __init__(self, what: str, given: float, option: str) -> None:
        self._what, self._given, self._option = what, given, option
        self._differences: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_IMAGES))
        self.seconds = given
        """The offset for the latest image."""
        self.remark = ""
        """Says that the samples are being paired by arrival, if they are."""
        self.doubt = ""
        """Says that the stamps look wrong although they are being believed, if they do."""

    def update(self, series: Series | None, origin: Origin, arrival: float) -> int:
        """The offset in nanoseconds for an image that arrived at a time, on the clock of the series' arrivals."""
        differences = self._differences[origin.frame_id]
        if series and (stamp := series.stamp_at(arrival)) is not None:
            differences.append(stamp - origin.seconds)
        self.seconds, self.remark, self.doubt = self._given, "", ""
        if series and differences:
            difference = median(differences)
            apart = f"{self._what} are stamped {abs(difference):.3f} s {'after' if difference > 0 else 'before'}"
            if series.unstamped:
                self.seconds += difference * (abs(difference) > _OTHER_CLOCK)
                if series.unstamped > 1:  # a simulation's first stamp is rightly zero
                    self.remark = f"{self._what} have stamps of zero, so their times of arrival are used instead"
            elif abs(difference) > _OTHER_CLOCK and not self._given:
                self.seconds = difference
                self.remark = (
                    f"{apart} the images, so they are on another clock and are paired by their times of arrival: "
                    f"synchronise the clocks, or give {self._option} {difference:.3f}"
                )
            elif abs(difference - self._given) > _SUSPICIOUS:
                self.doubt = (
                    f"{apart} the images that arrive with them: if the clocks differ, synchronise them or give "
                    f"{self._option} {difference:.3f}"
                )
        return round(self.seconds * 1e9)

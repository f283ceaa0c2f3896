"""Recent samples and transforms, looked up by stamp. rclpy's messages and rosbags' are treated alike."""

import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import copy
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, from_quaternion
from dspdh_ros.sensing.frames import Origin, nanoseconds

NEWEST = 2**63
"""A stamp after every sample."""
_MAX_GAP = 500_000_000
"""The longest gap between two samples that is interpolated, in nanoseconds; four times that if they are equal."""


class Series:
    """Samples (stamp, value, arrival) in order of arrival. One without a stamp is given its time of arrival."""

    def __init__(self) -> None:
        self.samples: deque[tuple[int, Any, float]] = deque()
        self.unstamped = 0
        """How many of the latest samples had a stamp of zero."""
        self._ordered = 0
        """How many of the latest samples are in the order of their stamps."""

    def __deepcopy__(self, _: object) -> "Series":
        other = copy(self)
        other.samples = self.samples.copy()  # The samples never change, and copying each would take a frame's time.
        return other

    def add(self, stamp: int, value: Any, arrival: float, keep: float) -> None:
        """Append a sample, and drop those that arrived more than `keep` seconds earlier."""
        self.unstamped = 0 if stamp else self.unstamped + 1
        stamp = stamp or round(arrival * 1e9)
        self._ordered = self._ordered + 1 if self.samples and stamp >= self.samples[-1][0] else 1
        self.samples.append((stamp, value, arrival))
        while self.samples[0][2] < arrival - keep or len(self.samples) > 20_000:
            self.samples.popleft()

    def around(self, stamp: int, hold: int) -> tuple[Any, Any, float] | None:
        """The values before and after a stamp, and the share of the way from one to the other.

        Failing that, it gives the nearest value within `hold` nanoseconds as both, or else None.
        """
        count = len(self.samples)
        first_later = bisect_right(self.samples, stamp, max(count - self._ordered, 0), key=itemgetter(0))
        later, nearest = None, None
        for sample in islice(reversed(self.samples), max(count - 1 - first_later, 0), None):
            if sample[0] == stamp:
                return sample[1], sample[1], 0.0
            if later and sample[0] < stamp < later[0]:
                max_gap = 4 * _MAX_GAP if sample[1] == later[1] else _MAX_GAP
                if later[0] - sample[0] <= max_gap:
                    return sample[1], later[1], (stamp - sample[0]) / (later[0] - sample[0])
            if abs(sample[0] - stamp) <= hold:
                nearest, hold = (sample[1], sample[1], 0.0), abs(sample[0] - stamp)
            if nearest and sample[0] < stamp:
                break
            later = sample
        return nearest

    def stamp_at(self, arrival: float) -> float | None:
        """What the sender's clock read at a time of arrival, in seconds. None if no sample arrived near that time."""
        best, distance = None, _MAX_GAP / 1e9
        for stamp, _, arrived in reversed(self.samples):
            if abs(arrived - arrival) < distance:
                best, distance = stamp / 1e9 + arrival - arrived, abs(arrived - arrival)
            if arrived <= arrival:
                break
        return best


class Timeline:
    """The TF tree over the last `keep` seconds of arrival time.

    Transforms are interpolated. Where no two samples enclose a stamp, one within `hold` seconds of it is used.
    """

    def __init__(self, keep: float, hold: float) -> None:
        self.keep, self.hold = keep, int(hold * 1e9)
        self.parents: dict[str, str] = {}
        self.static: dict[str, tuple[float, ...]] = {}
        self._edges: dict[str, Series] = defaultdict(Series)
        self._last_noted: dict[str, tuple[float, ...]] = {}
        self.frames: set[str] = set()

    def add_transforms(self, message: Any, arrival: float, static: bool) -> None:
        """Take in a TFMessage."""
        for child, stamp, value in self.note_frames(message):
            if static:
                self.static[child] = value
            else:
                self.static.pop(child, None)
                self._edges[child].add(stamp, value, arrival, self.keep)

    def note_frames(self, message: Any) -> list[tuple[str, int, tuple[float, ...]]]:
        """Learn the tree's shape from a TFMessage. Gives each child, stamp and value that tf2 would accept."""
        accepted: list[tuple[str, int, tuple[float, ...]]] = []
        for edge in message.transforms:
            parent, child = edge.header.frame_id.lstrip("/"), edge.child_frame_id.lstrip("/")
            t, q = edge.transform.translation, edge.transform.rotation
            value = (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            is_rigid = math.isfinite(sum(value)) and abs(math.hypot(*value[3:]) - 1) < 0.01
            if parent and child and parent != child and is_rigid:
                self.parents[child], self._last_noted[child] = parent, value
                self.frames.update((parent, child))
                accepted.append((child, nanoseconds(edge.header.stamp), value))
        return accepted

    def ancestry(self, frame: str) -> list[str]:
        """A frame, its parent, and so on to the root."""
        chain = [frame]
        while chain[-1] in self.parents and self.parents[chain[-1]] not in chain:
            chain.append(self.parents[chain[-1]])
        return chain

    def route(self, source: str, target: str) -> tuple[list[str], list[str]] | None:
        """The frames from each of the two up to their common ancestor, without it. None if TF does not join them."""
        up, down = self.ancestry(source), self.ancestry(target)
        common = next((frame for frame in down if frame in up), None)
        return None if common is None else (up[: up.index(common)], down[: down.index(common)])

    def moving_edge(self, source: str, target: str) -> Series | None:
        """The samples of the transform nearest to `target`, on the route between two frames, that is not static."""
        up, down = self.route(source, target) or ([], [])
        return next((self._edges[child] for child in (*down, *reversed(up)) if child not in self.static), None)

    def camera_from(self, frames: Sequence[str], origin: Origin, offset: int = 0) -> Array:
        """(N, 4, 4): frames in an image's optical frame, at its stamp plus `offset`; NaN where TF does not say."""
        poses = self._poses(origin.frame_id, frames, origin.nanoseconds + offset, self.hold)
        return BODY_FROM_OPTICAL.T @ poses if origin.x_forward else poses

    def lasting(self, target: str, source: str, stamp: int = NEWEST) -> Array:
        """`target_from_source` of frames that stand still, or NaN. The nearest sample counts, however old it is.

        A ZED's driver, for one, sends its fixed frames on `/tf`.
        """
        return self._poses(target, [source], stamp, 2 * NEWEST)[0]

    def _poses(self, target: str, frames: Sequence[str], stamp: int, hold: int) -> Array:
        routes = [self.route(target, frame) for frame in frames]
        needed = {frame for route in routes if route for side in route for frame in side}
        edges = self._at(needed, stamp, hold)
        poses = np.full((len(frames), 4, 4), np.nan)
        products = {(): np.eye(4)}

        def top_from(chain: tuple[Any, ...]) -> Array:
            if chain not in products:
                products[chain] = top_from(chain[1:]) @ edges[chain[0]]
            return products[chain]

        for index, route in enumerate(routes):
            if route and all(frame in edges for side in route for frame in side):
                poses[index] = np.linalg.solve(top_from(tuple(route[0])), top_from(tuple(route[1])))
        return poses

    def _at(self, children: set[str], stamp: int, hold: int) -> dict[str, Array]:
        """`parent_from_child` of each child for which it is known."""
        found = {}
        for child in children:
            fixed = self.static.get(child)
            if fixed:
                found[child] = fixed, fixed, 0.0
            elif samples := self._edges[child].around(stamp, hold):
                found[child] = samples
            elif hold > self.hold:
                found[child] = self._last_noted[child], self._last_noted[child], 0.0
        if not found:
            return {}
        before, after, share = (np.array(column) for column in zip(*found.values(), strict=True))
        after[(before[:, 3:] * after[:, 3:]).sum(1) < 0, 3:] *= -1  # Blend the quaternions the short way round.
        blend = before + (after - before) * share[:, None]
        return dict(zip(found, from_quaternion(blend[:, 3:], blend[:, :3]), strict=True))

"""Recent transforms and joint states, looked up by stamp. rclpy's messages and rosbags' are alike here."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, from_quaternion
from dspdh_ros.sensing.frames import Origin, nanoseconds

_MAX_GAP = 500_000_000
"""Nanoseconds between two samples past which what lay between them is not known; four times that if they are equal."""


class _Series:
    """Samples in order of arrival."""

    def __init__(self) -> None:
        self.samples: deque[tuple[int, Any, float]] = deque()

    def add(self, stamp: int, value: Any, arrival: float, keep: float) -> None:
        self.samples.append((stamp, value, arrival))
        while self.samples[0][2] < arrival - keep or len(self.samples) > 20_000:
            self.samples.popleft()

    def around(self, stamp: int, hold: int) -> tuple[Any, Any, float] | None:
        """The samples on either side and the share of the way between them; or one within `hold`."""
        later, nearest = None, None
        for sample in reversed(self.samples):
            if sample[0] == stamp:
                return sample[1], sample[1], 0.0
            if later and sample[0] < stamp < later[0] <= sample[0] + _MAX_GAP * (4 if sample[1] == later[1] else 1):
                return sample[1], later[1], (stamp - sample[0]) / (later[0] - sample[0])
            if abs(sample[0] - stamp) <= hold:
                nearest, hold = (sample[1], sample[1], 0.0), abs(sample[0] - stamp)
            if nearest and sample[0] < stamp:
                break
            later = sample
        return nearest


class Timeline:
    """Keeps `keep` seconds, by arrival. A sample stands for stamps within `hold` seconds that no pair brackets."""

    def __init__(self, keep: float, hold: float) -> None:
        self._keep, self._hold = keep, int(hold * 1e9)
        self.parents: dict[str, str] = {}
        self.static: dict[str, tuple[float, ...]] = {}
        self._edges: dict[str, _Series] = defaultdict(_Series)
        self._joints: dict[str, _Series] = defaultdict(_Series)

    def add_transforms(self, message: Any, arrival: float, static: bool) -> None:
        """Take in a TFMessage, without what tf2 would drop."""
        for edge in message.transforms:
            parent, child = edge.header.frame_id.lstrip("/"), edge.child_frame_id.lstrip("/")
            t, q = edge.transform.translation, edge.transform.rotation
            value = (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            if (
                parent
                and child
                and parent != child
                and math.isfinite(sum(value))
                and abs(math.hypot(*value[3:]) - 1) < 0.01
            ):
                self.parents[child] = parent
                if static:
                    self.static[child] = value
                else:
                    self.static.pop(child, None)
                    self._edges[child].add(nanoseconds(edge.header.stamp), value, arrival, self._keep)

    def add_joints(self, message: Any, arrival: float) -> None:
        """Take in a JointState, which may name only some joints."""
        stamp = nanoseconds(message.header.stamp)
        for name, position in zip(message.name, message.position, strict=False):
            if math.isfinite(position):
                self._joints[name].add(stamp, float(position), arrival, self._keep)

    def joints(self, names: Sequence[str], stamp: int) -> Array:
        """Positions, NaN where there are none."""
        positions = np.full(len(names), np.nan)
        for index, name in enumerate(names):
            if name in self._joints and (found := self._joints[name].around(stamp, self._hold)):
                before, after, share = found
                positions[index] = before + math.remainder(after - before, math.tau) * share
        return positions

    def ancestry(self, frame: str) -> list[str]:
        """A frame, its parent, and so on to the root."""
        chain = [frame]
        while chain[-1] in self.parents and self.parents[chain[-1]] not in chain:
            chain.append(self.parents[chain[-1]])
        return chain

    def camera_from(self, frames: Sequence[str], origin: Origin, offset: int = 0) -> Array:
        """(N, 4, 4): frames in an image's optical frame, at its stamp plus `offset`; NaN where TF does not say."""
        camera, routes = self.ancestry(origin.frame_id), []
        for chain in map(self.ancestry, frames):
            common = next((frame for frame in chain if frame in camera), None)
            routes.append(None if common is None else (camera[: camera.index(common)], chain[: chain.index(common)]))
        needed = {frame for route in routes if route for side in route for frame in side}
        edges = self._at(needed, origin.nanoseconds + offset)
        poses, products = np.full((len(frames), 4, 4), np.nan), {(): np.eye(4)}

        def top_from(chain: tuple[Any, ...]) -> Array:
            if chain not in products:
                products[chain] = top_from(chain[1:]) @ edges[chain[0]]
            return products[chain]

        for index, route in enumerate(routes):
            if route and all(frame in edges for side in route for frame in side):
                poses[index] = np.linalg.solve(top_from(tuple(route[0])), top_from(tuple(route[1])))
        return BODY_FROM_OPTICAL.T @ poses if origin.x_forward else poses

    def _at(self, children: set[str], stamp: int) -> dict[str, Array]:
        """`parent_from_child` of each child for which it is known."""
        found = {}
        for child in children:
            fixed = self.static.get(child)
            if pair := (fixed, fixed, 0.0) if fixed else self._edges[child].around(stamp, self._hold):
                found[child] = pair
        if not found:
            return {}
        before, after, share = (np.array(column) for column in zip(*found.values(), strict=True))
        after[(before[:, 3:] * after[:, 3:]).sum(1) < 0, 3:] *= -1
        blend = before + (after - before) * share[:, None]
        return dict(zip(found, from_quaternion(blend[:, 3:], blend[:, :3]), strict=True))

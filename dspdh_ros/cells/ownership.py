"""Sharing one image among several robots, so that none is fitted to another's pixels."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from dspdh_ros.estimation.state import FOCAL, OFFSET, SCALE
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage, project
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.track import Phase
from dspdh_ros.tracking.tracker import Result, Tracker

_ACROSS = 0.012
"""Metres to the side of a sample of a robot's surface within which a reading is the robot's."""
_DEEP = 0.04
"""The same distance along the line of sight."""
_STRIDE = 4
_OCCLUDER = 1
"""The depth count that replaces another robot's readings. It is right at the lens, so it counts as an occluder."""


class PixelAssignment:
    """Gives each reading to the robot whose surface it is nearest to."""

    def __init__(self, image: DepthImage) -> None:
        self._image = image
        self._owner = np.full(image.pixels.shape, -1, np.int8)
        self._gap = np.empty(image.pixels.shape, np.float32)
        self.claimed: set[int] = set()

    def claim(self, index: int, tracker: Tracker, observation: Observation) -> None:
        """Give a confirmed robot the readings on its predicted surface, if this camera's last image showed it."""
        track, camera = tracker.track, observation.camera
        if track and camera in tracker.seeing and track.phase is Phase.CONFIRMED:
            fit, poses = track.looks[camera].fit, track.poses(camera, observation.stamp)
            _claim(
                fit.depth.samples, fit.scores > 0, poses, self._image, fit.state.biases, index, self._owner, self._gap
            )
            self.claimed.add(index)

    def image_for(self, index: int) -> DepthImage:
        """The image with the readings of every robot but this one masked. An index of -1 masks all robots."""
        if not self.claimed - {index}:
            return self._image
        pixels = _covered(self._image.pixels, self._owner, index)
        pixels.flags.writeable = False  # Every image is read-only, so that no kernel is compiled twice.
        return self._image._replace(pixels=pixels)


def track_together(trackers: Sequence[Tracker], observations: Sequence[Observation]) -> list[Result | None]:
    """Update each robot's tracker with its own observation of one image."""
    if len(trackers) == 1:
        return [trackers[0].update(observations[0])]
    owners = PixelAssignment(observations[0].image)
    results: list[Result | None] = [None] * len(trackers)
    for index, tracker in enumerate(trackers):
        owners.claim(index, tracker, observations[index])
    # Tracked robots go first. Then come those with a network of their own, which is surer than the general one.
    for index in sorted(range(len(trackers)), key=lambda i: (i not in owners.claimed, trackers[i].finder.is_general)):
        tracker, observation = trackers[index], observations[index]
        results[index] = tracker.update(observation._replace(image=owners.image_for(index)))
        if index not in owners.claimed:
            if any(_took_the_place(tracker, other) for other in trackers if other is not tracker):
                tracker.take_over(None, set())
                results[index] = None
            owners.claim(index, tracker, observation)
    return results


def _took_the_place(tracker: Tracker, other: Tracker) -> bool:
    """Whether a track stands where an older one does."""
    ours, theirs = tracker.track, other.track
    if not (ours and theirs and theirs.phase is not Phase.TENTATIVE and theirs.at_rest_since <= ours.at_rest_since):
        return False
    return bool(np.linalg.norm((ours.base - theirs.base)[:3, 3]) < tracker.finder.apart)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _claim(
    samples: Samples, links: Array, poses: Array, image: DepthImage, biases: Array, index: int, owner: Array, gap: Array
) -> None:
    """Mark the pixels in a square round every few samples of the masked links, unless another robot is nearer."""
    points = samples.points[::_STRIDE]
    carriers = samples.links[::_STRIDE]
    extents = samples.extents[::_STRIDE] * _STRIDE
    first_outline = -(-samples.first_outline // _STRIDE)
    pixels, count = image.pixels, len(carriers)
    u, v, z = np.empty(count), np.empty(count), np.empty(count)
    for n in range(count):
        pose, a, b, c = poses[carriers[n]], points[n, 0], points[n, 1], points[n, 2]
        z[n] = max(pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c + pose[2, 3], 1e-3)
        u[n] = (pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c + pose[0, 3]) / z[n]
        v[n] = (pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c + pose[1, 3]) / z[n]
    u, v, z = u * np.exp(biases[FOCAL]), v * np.exp(biases[FOCAL]), z - biases[OFFSET]
    unit = image.unit * np.exp(biases[SCALE])
    project(image.lens, u, v)
    for n in range(count):
        if not links[carriers[n]] or z[n] < 0.1:
            continue
        half = (_ACROSS + (np.sqrt(extents[n]) / 2 if n < first_outline else 0.0)) * image.lens.pinhole[0] / z[n]
        for row in range(int(max(v[n] - half + 1, 0)), int(min(v[n] + half + 1, pixels.shape[0]))):
            for column in range(int(max(u[n] - half + 1, 0)), int(min(u[n] + half + 1, pixels.shape[1]))):
                off = abs(pixels[row, column] * unit - z[n])
                if off < (_DEEP if owner[row, column] < 0 else gap[row, column]):
                    owner[row, column], gap[row, column] = index, off


@njit(cache=True, nogil=True)
def _covered(pixels: Array, owner: Array, index: int) -> Array:
    covered = np.empty(pixels.shape, np.uint16)
    for row in range(pixels.shape[0]):
        for column in range(pixels.shape[1]):
            other = (owner[row, column] >= 0) & (owner[row, column] != index)
            covered[row, column] = _OCCLUDER if other else pixels[row, column]
    return covered

"""Where a robot with known joint positions may be, by point-pair voting (Drost et al., CVPR 2010).

Two points with normals have a distance and three angles, which no rigid motion changes. All pairs on the posed
robot are filed by those four numbers. A reference point of the scene is then paired with its neighbours, and
each robot pair of the same description votes for a robot point and a turn about its normal. Together those fix a
pose. Lengths here are in spacings of the points, so that nothing depends on the robot's size.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.detection.oriented_points import OrientedPoints, random_order, reduced, robot_points, scene_points
from dspdh_ros.detection.rough_score import rough_scores
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.image import DepthImage

_DISTANCE_BINS, _ANGLE_BINS, _TURN_BINS = 20, 10, 32
_ANGLE_BIN = (np.arccos(np.linspace(-1, 1, 513)) / np.pi * _ANGLE_BINS).clip(0, _ANGLE_BINS - 1).astype(np.int64)
"""The bin of an angle, by its cosine."""
_REFERENCES, _PEAKS, _MAX_SCENE_POINTS = 400, 3, 8000
_DISTINCT = 1.5
"""Poses are one candidate if they place the robot's points closer than this, as a root mean square."""
_SCORE_SPREAD = 0.05
"""In a candidate's mean, a pose's weight falls by e for each such step below the best score."""


class Candidate(NamedTuple):
    """A pose that is worth refining. It is typically a few centimetres and degrees off."""

    camera_from_base: Array
    score: float
    """The rough score, as a share of the most that it could be."""


def find_candidates(
    robot: Robot, positions: Array, image: DepthImage, count: int = 32, seed: int = 0
) -> list[Candidate]:
    """Up to `count` distinct poses, best first.

    There are candidates in most scenes, with or without the robot: the caller must verify them. Another `seed`
    draws other reference points.
    """
    if not np.isfinite(positions).all():
        raise ValueError("point-pair voting needs the position of every joint")
    model, _, spacing = robot_points(robot, positions)
    depth, camera = reduced(image)
    scene = scene_points(depth, camera, spacing)
    if len(scene.points) < 2:
        return []
    poses = _voted_poses(model, scene, spacing, np.random.default_rng(seed))
    scores = np.divide(*rough_scores(poses, model, depth, camera, spacing))
    return merged(poses, scores, model.points, spacing, count)


def _voted_poses(model: OrientedPoints, scene: OrientedPoints, spacing: float, rng: np.random.Generator) -> Array:
    """(N, 4, 4): the best few `camera_from_base` of each reference point."""
    order = random_order(scene.points, rng)[:_MAX_SCENE_POINTS]
    scene = OrientedPoints(scene.points[order], scene.normals[order])
    model_frames, scene_frames = _frames(model), _frames(scene)[:_REFERENCES]
    keys, turns = _describe_pairs(model_frames, model.points, model.normals, spacing)
    paired = keys >= 0
    entries = (np.nonzero(paired)[0] * 2 * _TURN_BINS + turns[paired]).astype(np.int32)
    entries = entries[np.argsort(keys[paired], kind="stable")]
    starts = np.append(0, np.bincount(keys[paired], minlength=_DISTANCE_BINS * _ANGLE_BINS**3).cumsum())
    keys, turns = _describe_pairs(scene_frames, scene.points, scene.normals, spacing)
    peaks = _vote(keys, turns, entries, starts, len(model.points))
    reference, rank = np.nonzero(peaks[..., 2])
    point, angle, _ = peaks[reference, rank].T
    turn = np.tile(np.eye(4), (len(angle), 1, 1))
    turn[:, 0, 0] = turn[:, 1, 1] = np.cos(angle)
    turn[:, 0, 1], turn[:, 1, 0] = np.sin(angle), -np.sin(angle)
    return np.asarray(scene_frames[reference] @ turn @ np.linalg.inv(model_frames)[point.astype(int)])


def _frames(cloud: OrientedPoints) -> Array:
    """(N, 4, 4): a frame at each point, whose z is the normal."""
    across = np.cross(cloud.normals, np.eye(3)[abs(cloud.normals).argmin(1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    frames = np.tile(np.eye(4), (len(across), 1, 1))
    frames[:, :3] = np.stack([across, np.cross(cloud.normals, across), cloud.normals, cloud.points], 2)
    return frames


@njit(cache=True, nogil=True, fastmath=True)
def _describe_pairs(frames: Array, points: Array, normals: Array, spacing: float) -> tuple[Array, Array]:
    """For each frame and point: their key, or -1 if they are no pair, and the bin of the point's turn about z."""
    keys, turns = np.full((len(frames), len(points)), -1, np.int16), np.zeros((len(frames), len(points)), np.int8)
    for i in range(len(frames)):
        f = frames[i]
        for j in range(len(points)):
            x, y, z = points[j, 0] - f[0, 3], points[j, 1] - f[1, 3], points[j, 2] - f[2, 3]
            length = math.sqrt(x * x + y * y + z * z)
            if not spacing < length < _DISTANCE_BINS * spacing:
                continue
            a, b, c = normals[j, 0], normals[j, 1], normals[j, 2]
            key = min(int(length / spacing), _DISTANCE_BINS - 1)
            for cosine in (
                (x * f[0, 2] + y * f[1, 2] + z * f[2, 2]) / length,
                (x * a + y * b + z * c) / length,
                a * f[0, 2] + b * f[1, 2] + c * f[2, 2],
            ):
                key = key * _ANGLE_BINS + _ANGLE_BIN[int(256.5 + 256 * cosine)]
            turn = math.atan2(x * f[0, 1] + y * f[1, 1] + z * f[2, 1], x * f[0, 0] + y * f[1, 0] + z * f[2, 0])
            keys[i, j], turns[i, j] = key, int((turn / (2 * np.pi) + 1) * _TURN_BINS) % _TURN_BINS
    return keys, turns


@njit(cache=True, nogil=True)
def _vote(keys: Array, turns: Array, entries: Array, starts: Array, model_points: int) -> Array:
    """(references, peaks, 3): the robot point, the robot's turn less the scene's in radians, and the votes.

    The robot pairs of key k are `entries[starts[k]:starts[k + 1]]`, each an index into the votes. A robot point
    has two turns' worth of bins there, so that the inner loop needs no remainder.
    """
    peaks, bins = np.zeros((len(keys), _PEAKS, 3)), np.zeros(_TURN_BINS, np.int64)
    votes, cast = np.empty(model_points * 2 * _TURN_BINS, np.int32), np.empty(len(starts), np.int64)
    for reference in range(len(keys)):
        votes[:], cast[:] = 0, 0
        for other in range(keys.shape[1]):
            key, turn = keys[reference, other], np.int64(turns[reference, other])
            if key < 0 or cast[key] >> turn & 1:  # like pairs vote once, or dense clutter would win
                continue
            cast[key] |= 1 << turn
            for entry in range(starts[key], starts[key + 1]):
                votes[np.uint32(entries[np.uint32(entry)] + _TURN_BINS - turn)] += 1
        best = peaks[reference]
        for point in range(model_points):
            for i in range(_TURN_BINS):
                bins[i] = votes[2 * point * _TURN_BINS + i] + votes[(2 * point + 1) * _TURN_BINS + i]
            most, angle = 0, 0.0
            for i in range(_TURN_BINS):
                before, after = bins[(i - 1) % _TURN_BINS], bins[(i + 1) % _TURN_BINS]
                total = int(before + 2 * bins[i] + after)
                if total > most:
                    most, angle = total, (i + (after - before) / total) * 2 * np.pi / _TURN_BINS
            weakest = 0
            for rank in range(_PEAKS):
                weakest = rank if best[rank, 2] < best[weakest, 2] else weakest
            if most > best[weakest, 2]:
                best[weakest, 0], best[weakest, 1], best[weakest, 2] = point, angle, most
    return peaks


def merged(poses: Array, scores: Array, points: Array, spacing: float, count: int) -> list[Candidate]:
    """The best `count` poses that place these points distinctly, each the mean of those near it."""
    order, distance = np.argsort(-scores, kind="stable"), _DISTINCT * spacing
    poses, scores = poses[order], scores[order]
    # Six points with the cloud's mean and covariance move by the same root mean square as the cloud.
    variances, axes = np.linalg.eigh(np.cov(points.T))
    arms = (axes * np.sqrt(3 * variances.clip(0))).T
    middle = points.mean(0)
    placed = (middle + np.concatenate([arms, -arms])) @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    free, means, leaders = np.ones(len(poses), bool), list[Array](), list[int]()
    while free.any() and len(means) < count:
        leader = int(free.argmax())
        near = free & (((placed - placed[leader]) ** 2).sum(2).mean(1) < distance**2)
        weights = np.exp((scores[near] - scores[leader]) / _SCORE_SPREAD)
        mean = np.average(poses[near], axis=0, weights=weights)
        centre = mean[:3, :3] @ middle + mean[:3, 3]
        left, _, right = np.linalg.svd(mean[:3, :3])
        mean[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        mean[:3, 3] = centre - mean[:3, :3] @ middle
        free &= ~near
        means.append(mean)
        leaders.append(leader)
    return [Candidate(mean, float(scores[leader])) for mean, leader in zip(means, leaders, strict=True)]

"""The paper's metrics and ours, as running sums: memory does not grow with the number of frames."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from dspdh_ros.geometry import Array, rotation_between
from dspdh_ros.pose import Pose, Status
from dspdh_ros.recordings.recording import Truth
from dspdh_ros.robot.description import Robot

CURVE_CM = np.linspace(0, 10, 101)
_PCK_PIXELS = (2.5, 5, 10)
_PAPER_FOCAL = 212.0
"""Pixel errors are those of the paper's 384-wide image, whatever the camera."""
_SPEEDS = (0, 0.01, 0.1, 0.25, 0.5, 1.0)
"""m/s; a keypoint in the first bin is static."""
_ACCELERATIONS = (0, 0.25, 0.5, 1, 2, 4)
_LATENCIES_MS = np.geomspace(0.01, 1e4, 1400)


class Metrics:
    """ADD is over the keypoints in view that are reported; shares are of all those in view, so silence is a miss."""

    def __init__(self, robot: Robot) -> None:
        self._names, self._bones = robot.names, robot.bone_ends
        self._joints, self._revolute = robot.kinematics.variables, robot.kinematics.revolute
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(float)
        self._largest: dict[str, Any] = {}
        self._no_pose, self._missing = Counter[str](), Counter[tuple[str, str]]()
        self._recent: list[tuple[float, Array, Array]] = []

    def _mean(self, key: str, values: Any) -> None:
        """Add values to a running mean, element by element, without the NaNs."""
        known = np.isfinite(values)
        self._sums[key] += np.where(known, values, 0)
        self._counts[key] += known * 1

    def _most(self, key: str, values: Any) -> None:
        """Keep the largest values, element by element."""
        self._largest[key] = np.fmax(self._largest.get(key, np.nan), values)

    def _binned(self, key: str, edges: tuple[float, ...], by: Array, errors: Array) -> None:
        known = np.isfinite(by + errors)
        bins = np.searchsorted(edges, by[known], "right") - 1
        self._sums[key] += np.bincount(bins, errors[known], len(edges))
        self._counts[key] += np.bincount(bins, None, len(edges))

    def add(self, pose: Pose, truth: Truth | None, in_view: Array, seconds: float | None) -> Array:
        """Count one frame and the time it took; return each keypoint's error in metres, NaN where not scored."""
        self._sums["frames"] += 1
        self._sums[str(pose.status)] += 1
        self._mean("residual", pose.residual)
        if pose.reason:
            self._no_pose[str(pose.reason)] += 1
        else:
            self._missing.update((name, str(reason)) for name, reason in pose.missing.items())
        if seconds is not None:
            bins = self._sums.setdefault("latency", np.zeros(len(_LATENCIES_MS) + 1))
            bins[np.searchsorted(_LATENCIES_MS, 1000 * seconds)] += 1
        actual = truth.keypoints[: len(self._names)] if truth else np.full_like(pose.keypoints, np.nan)
        distances = np.linalg.norm(pose.keypoints - actual, axis=1)
        errors = np.where(in_view, distances, np.nan)
        self._add_motion(pose, actual, errors)
        if pose.status is Status.BAD_FRAME:  # whatever was in view has been missed
            self._sums["in_view"] += np.ones(len(errors), int)
            return errors
        if truth is None or np.isnan(actual).all():
            return errors
        scored = np.isfinite(errors)
        self._sums["scored"] += 1
        self._sums["in_view"] += in_view * 1
        self._sums["curve"] += (errors[scored, None] <= CURVE_CM / 100 + 1e-12).sum(0)
        self._sums["auc"] += np.maximum(1 - errors[scored] / 0.1, 0).sum()
        self._mean("error", errors)
        self._most("error", distances)
        self._mean("square", errors**2)
        self._mean("wrong", np.where(np.isnan(distances), np.nan, distances > 0.05))
        self._mean("bounded", np.where(np.isnan(distances + pose.uncertainty), np.nan, distances <= pose.uncertainty))
        rays = (
            pose.keypoints[:, :2] / pose.keypoints[:, 2:]
            - actual[:, :2] / np.where(scored, actual[:, 2], np.nan)[:, None]
        )
        pixels = _PAPER_FOCAL * np.linalg.norm(rays, axis=1)
        self._mean("pixel", pixels)
        self._sums["pck"] += (pixels[scored, None] <= _PCK_PIXELS).sum(0)
        found, real = (
            np.linalg.norm(p[self._bones[:, 0]] - p[self._bones[:, 1]], axis=1) for p in (pose.keypoints, actual)
        )
        self._mean("limb", abs(found - real))
        off = pose.joint_positions - truth.positions
        angles = np.where(self._revolute, abs((off + np.pi) % (2 * np.pi) - np.pi), np.nan)
        self._mean("angle", angles)
        self._most("angle", angles)
        self._mean("angle_bounded", np.where(np.isnan(angles), np.nan, angles <= pose.joint_uncertainty))
        self._sums["angles_true"] += (np.isfinite(truth.positions) & self._revolute) * 1
        base = pose.camera_from_base
        self._mean("base_position", np.linalg.norm(base[:3, 3] - truth.camera_from_base[:3, 3]))
        if np.isfinite(base + truth.camera_from_base).all():
            self._mean("base_rotation", np.linalg.norm(rotation_between(base, truth.camera_from_base)))
        return errors

    def _add_motion(self, pose: Pose, actual: Array, errors: Array) -> None:
        """Speeds and accelerations by differences with the frames before, if those are less than a second old."""
        if pose.stamp is None or not (self._recent and 0 < pose.stamp - self._recent[-1][0] < 1):
            self._recent = []
        self._recent = [*self._recent[-2:], (pose.stamp or 0.0, actual, pose.keypoints)]
        times, true, found = (np.array(column) for column in zip(*self._recent, strict=True))
        if len(times) > 1:
            velocities = np.diff(true, axis=0) / np.diff(times)[:, None, None]
            self._binned("speed", _SPEEDS, np.linalg.norm(velocities[-1], axis=1), errors)
        if len(times) > 2:
            change = np.linalg.norm(velocities[1] - velocities[0], axis=1)
            self._binned("acceleration", _ACCELERATIONS, change / ((times[2] - times[0]) / 2), errors)
            self._mean("jitter", np.square(found[0] - 2 * found[1] + found[2]).sum(1) / 6)

    def merge(self, other: "Metrics") -> None:
        """Take in another recording's."""
        for ours, theirs in ((self._sums, other._sums), (self._counts, other._counts)):
            for key, value in theirs.items():
                ours[key] = ours[key] + value
        for key, value in other._largest.items():
            self._most(key, value)
        self._no_pose += other._no_pose
        self._missing += other._missing

    def summary(self) -> dict[str, Any]:
        """Every figure by name, with its unit; None where there is nothing to average."""
        sums, counts = self._sums, self._counts

        def ratio(top: Any, bottom: Any, scale: float = 1.0) -> float | None:
            return float(np.sum(top) / np.sum(bottom) * scale) if np.sum(bottom) else None

        def mean(key: str, scale: float = 1.0, part: Any = ...) -> float | None:
            return ratio(pick(sums[key], part), pick(counts[key], part), scale)

        def largest(key: str, scale: float, part: Any = ...) -> float | None:
            value = np.fmax.reduce(pick(self._largest.get(key, np.nan), part), axis=None, initial=np.nan)
            return None if np.isnan(value) else float(value * scale)

        def pick(values: Any, part: Any) -> Any:
            return values[part] if np.ndim(values) else values

        def bins(key: str, edges: tuple[float, ...]) -> list[dict[str, Any]]:
            return [
                {"from": edge, "add_cm": mean(key, 100, n), "joints": int(pick(counts[key], n))}
                for n, edge in enumerate(edges)
            ]

        def latency(share: float) -> float | None:
            running = np.cumsum(sums["latency"])
            return (
                float(_LATENCIES_MS[min(np.searchsorted(running, share * running[-1]), 1399)]) if running[-1] else None
            )

        add, square, jitter, in_view, degrees = (
            mean("error", 100),
            mean("square", 1e4),
            mean("jitter", 1e6),
            sums["in_view"],
            180 / np.pi,
        )
        not_known: dict[str, dict[str, int]] = {}
        for (name, reason), count in self._missing.most_common():
            not_known.setdefault(reason, {})[name] = count
        curve = [ratio(pick(sums["curve"], n), in_view) for n in range(len(CURVE_CM))]
        return {
            "add_cm": add,
            "reported": ratio(counts["error"], in_view) if sums["scored"] else None,
            "add_std_cm": None if add is None or square is None else max(square - add**2, 0) ** 0.5,
            "worst_cm": largest("error", 100),
            "frames": int(sums["frames"]),
            "frames_scored": int(sums["scored"]),
            "keypoints_scored": ratio(counts["error"], sums["scored"]),
            "frames_without_truth": int(sums["frames"] - sums["scored"] - sums["bad_frame"]),
            "bad_frames": int(sums["bad_frame"]),
            "detection_rate": ratio(sums["tracking"], sums["frames"]),
            "map": {f"{cm}cm": curve[10 * cm] for cm in (2, 4, 6, 8, 10)},
            "add_auc": ratio(sums["auc"], in_view),
            "over_5cm": mean("wrong"),
            "within_bounds": mean("bounded"),
            "pck": {f"{px}px": ratio(pick(sums["pck"], n), in_view) for n, px in enumerate(_PCK_PIXELS)},
            "pixel_error": mean("pixel"),
            "limb_error_cm": mean("limb", 100),
            "static_add_cm": mean("speed", 100, 0),
            "moving_add_cm": mean("speed", 100, slice(1, None)),
            "angle_error_deg": mean("angle", degrees),
            "worst_angle_deg": largest("angle", degrees),
            "angles_reported": ratio(counts["angle"], sums["angles_true"]),
            "angles_within_bounds": mean("angle_bounded"),
            "base_error_cm": mean("base_position", 100),
            "base_error_deg": mean("base_rotation", degrees),
            "jitter_mm": None if jitter is None else jitter**0.5,
            "residual_mm": mean("residual", 1000),
            "latency_ms": {"median": latency(0.5), "p99": latency(0.99)},
            "per_joint": {
                name: {
                    "add_cm": mean("error", 100, n),
                    "worst_cm": largest("error", 100, n),
                    "reported": ratio(pick(counts["error"], n), pick(in_view, n)),
                }
                for n, name in enumerate(self._names)
            },
            "per_angle": {
                name: {
                    "error_deg": mean("angle", degrees, n),
                    "worst_deg": largest("angle", degrees, n),
                    "within_bounds": mean("angle_bounded", 1, n),
                    "reported": ratio(pick(counts["angle"], n), pick(sums["angles_true"], n)),
                }
                for n, name in enumerate(self._joints)
                if self._revolute[n]
            },
            "no_pose": dict(self._no_pose.most_common()),
            "not_known": not_known,
            "by_speed_m_s": bins("speed", _SPEEDS),
            "by_acceleration_m_s2": bins("acceleration", _ACCELERATIONS),
            "curve": curve,
        }

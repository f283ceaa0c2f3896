"""The node's account of itself, on `/diagnostics` and in the log."""

import time
from collections import Counter
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from dspdh_ros.ros.diagnosis import Part
from dspdh_ros.ros.robot_feed import WRONG_NAME

_LEVELS = {
    "tracking": DiagnosticStatus.OK,
    "ok": DiagnosticStatus.OK,
    "error": DiagnosticStatus.ERROR,
    "stale": DiagnosticStatus.STALE,
    "silent": DiagnosticStatus.STALE,
}
_LOG_EVERY = 5.0


class Health:
    """Reports once a second, and within a tick of any change. All times are the host's steady clock.

    The first status is the whole node's. In a cell, each robot and each camera has one of its own as well.
    """

    def __init__(self, node: Any, device: str) -> None:
        self._node, self._device = node, device
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._problem: tuple[str, str] | None = "waiting", ""
        """The state and its cause, while there are no good frames."""
        self.robots: list[Part] = []
        self.cameras: list[Part] = []
        self.counts: Counter[str] = Counter(frames=0, dropped=0, bad_frames=0)
        self._latencies: list[float] = []
        self._window: dict[str, str] = {"rate_hz": "0.0", "latency_ms": "", "latency_max_ms": ""}
        self._since = time.monotonic()
        self._shown: list[object] = []
        """The states and the warnings' keys that were last published."""
        self._logged: dict[str, float] = {}

    def frame(self, seconds: float) -> None:
        """Count a good frame, which took this long from its arrival to its last output."""
        self._problem = None
        self.counts["frames"] += 1
        self._latencies.append(1000 * seconds)

    def fault(self, kind: str, message: str, state: str, carried: bool) -> None:
        """Count a frame that could not be used. If other cameras have `carried` on, the node's state stays."""
        if not carried:
            self._problem = state, message
        self.counts.update(("bad_frames", f"bad_frames.{kind}"))
        self.log(kind, f"{message} ({self.counts[f'bad_frames.{kind}']} so far)", state == "error")

    def silence(self, cause: str) -> None:
        """Record that no images arrive. The state is `waiting` before the first image, and `stale` after it."""
        state = "waiting" if self._problem and self._problem[0] == "waiting" else "stale"
        self._problem = state, cause

    def log(self, kind: str, message: str, error: bool = False) -> None:
        """Log each kind of message at most every few seconds."""
        if time.monotonic() - self._logged.get(kind, -np.inf) > _LOG_EVERY:
            self._logged[kind] = time.monotonic()
            if error:
                self._node.get_logger().error(message)
            else:
                self._node.get_logger().warning(message)

    def tick(self) -> None:
        """Publish if it is time to."""
        parts = [self._node_status(), *(part for part in (*self.robots, *self.cameras) if part.name)]
        elapsed = time.monotonic() - self._since
        shown: list[object] = [self._problem, *((part.state, frozenset(part.warnings)) for part in parts)]
        if elapsed >= 1:
            latencies, self._latencies = self._latencies, []
            self._since += elapsed
            median, most = (f"{pick(latencies):.2f}" if latencies else "" for pick in (np.median, np.max))
            self._window = {"rate_hz": f"{len(latencies) / elapsed:.1f}", "latency_ms": median, "latency_max_ms": most}
        elif shown == self._shown:
            return
        self._shown = shown
        counts = {key: str(count) for key, count in self.counts.items()}
        parts[0] = parts[0]._replace(values={"device": self._device, **self._window, **counts, **parts[0].values})
        array = DiagnosticArray(status=[self._status(part) for part in parts])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def _node_status(self) -> Part:
        """The status of the whole node. It is `tracking` if every robot is, and carries all the parts' warnings."""
        # The alphabetical minimum puts every other state before `tracking`.
        state, cause = self._problem or (min((part.state for part in self.robots), default="stale"), "")
        warnings = {"cause": cause} if cause else {}
        values: dict[str, str] = {}
        for part in self.robots:
            if part.name:
                warnings |= {part.name + key: f"{part.name}: {text}" for key, text in part.warnings.items()}
            else:
                warnings |= part.warnings
                values |= part.values
        if not self._problem:
            for part in self.cameras:
                warnings |= {part.name + key: text for key, text in part.warnings.items()}
        return Part("pose", state, warnings, values)

    def _status(self, part: Part) -> Any:
        level = _LEVELS.get(part.state, DiagnosticStatus.WARN)
        if any(key.endswith(WRONG_NAME) for key in part.warnings):
            level = DiagnosticStatus.ERROR
        return DiagnosticStatus(
            level=DiagnosticStatus.WARN if part.warnings and level == DiagnosticStatus.OK else level,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {part.name}",
            message="; ".join((part.state, *part.warnings.values())),
            hardware_id=self._device,
            values=[KeyValue(key=key, value=value) for key, value in {"state": part.state, **part.values}.items()],
        )

    def close(self) -> None:
        """Stop publishing."""
        self._node.destroy_publisher(self._publisher)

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
        self._trouble: tuple[str, str] | None = "waiting", ""
        """The state and its cause, while there are no good frames."""
        self.robots: list[Part] = []
        self.cameras: list[Part] = []
        self.counts: Counter[str] = Counter(frames=0, dropped=0, bad_frames=0)
        self._latencies: list[float] = []
        self._window: dict[str, str] = {"rate_hz": "0.0", "latency_ms": "", "latency_max_ms": ""}
        self._since, self._shown = time.monotonic(), list[object]()
        self._logged: dict[str, float] = {}

    def frame(self, seconds: float) -> None:
        """A frame took this long from arrival to its last output."""
        self._trouble = None
        self.counts["frames"] += 1
        self._latencies.append(1000 * seconds)

    def fault(self, kind: str, message: str, state: str, carried: bool) -> None:
        """A frame could not be used. If other cameras have `carried` on, that does not change the node's state."""
        self._trouble = self._trouble if carried else (state, message)
        self.counts.update(("bad_frames", f"bad_frames.{kind}"))
        self.log(kind, f"{message} ({self.counts[f'bad_frames.{kind}']} so far)", state == "error")

    def silence(self, cause: str) -> None:
        """No images arrive."""
        self._trouble = "waiting" if self._trouble and self._trouble[0] == "waiting" else "stale", cause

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
        parts = [self._whole(), *(part for part in (*self.robots, *self.cameras) if part.name)]
        elapsed = time.monotonic() - self._since
        shown: list[object] = [self._trouble, *((part.state, frozenset(part.warnings)) for part in parts)]
        if elapsed >= 1:
            latencies, self._latencies, self._since = self._latencies, [], self._since + elapsed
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

    def _whole(self) -> Part:
        """The node tracks if every robot is tracked. It carries all the parts' warnings."""
        state, cause = self._trouble or (min((part.state for part in self.robots), default="stale"), "")
        warnings, values = {"cause": cause} if cause else {}, dict[str, str]()
        for part in self.robots:
            warnings |= {
                part.name + key: f"{part.name}: " * bool(part.name) + text for key, text in part.warnings.items()
            }
            values |= {} if part.name else part.values
        for part in self.cameras if not self._trouble else ():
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

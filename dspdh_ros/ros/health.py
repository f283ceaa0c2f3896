"""The node's account of itself, on `/diagnostics` and in the log."""

import time
from collections import Counter
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

_LEVELS = {"tracking": DiagnosticStatus.OK, "error": DiagnosticStatus.ERROR, "stale": DiagnosticStatus.STALE}
_LOG_EVERY = 5.0


class Health:
    """Reports once a second, and within a tick of any change. All times are the host's steady clock."""

    def __init__(self, node: Any, device: str) -> None:
        self._node, self._device = node, device
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.state, self.detail = "waiting", ""
        self.warnings: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        """More values to show."""
        self.counts: Counter[str] = Counter(frames=0, dropped=0, bad_frames=0)
        self._latencies: list[float] = []
        self._window: dict[str, str] = {"rate_hz": "0.0", "latency_ms": "", "latency_max_ms": ""}
        self._since, self._shown = time.monotonic(), ("", "", frozenset[str]())
        self._logged: dict[str, float] = {}

    def frame(self, state: str, seconds: float) -> None:
        """A frame took this long from arrival to its last output."""
        self.state, self.detail = state, ""
        self.counts["frames"] += 1
        self._latencies.append(1000 * seconds)

    def fault(self, kind: str, message: str, state: str = "bad_frame") -> None:
        """A frame could not be used."""
        self.state, self.detail = state, message
        self.counts.update(("bad_frames", f"bad_frames.{kind}"))
        self.log(kind, f"{message} ({self.counts[f'bad_frames.{kind}']} so far)", state == "error")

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
        elapsed, shown = time.monotonic() - self._since, (self.state, self.detail, frozenset(self.warnings))
        if elapsed >= 1:
            latencies, self._latencies, self._since = self._latencies, [], self._since + elapsed
            median, most = (f"{pick(latencies):.2f}" if latencies else "" for pick in (np.median, np.max))
            self._window = {"rate_hz": f"{len(latencies) / elapsed:.1f}", "latency_ms": median, "latency_max_ms": most}
        elif shown == self._shown:
            return
        self._shown = shown
        warned = self.warnings and self.state == "tracking"
        values = {"state": self.state, "device": self._device, **self._window, **self.counts, **self.notes}
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if warned else _LEVELS.get(self.state, DiagnosticStatus.WARN),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: pose",
            message="; ".join(filter(None, (self.state, self.detail, *self.warnings.values()))),
            hardware_id=self._device,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def close(self) -> None:
        """Stop publishing."""
        self._node.destroy_publisher(self._publisher)

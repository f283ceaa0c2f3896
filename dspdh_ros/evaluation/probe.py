"""Running the real executables as subprocesses and exchanging messages with them, for the benchmark, demo and tests."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions

from dspdh_ros.errors import DspdhError
from dspdh_ros.outputs.messages import TOPICS
from dspdh_ros.ros.conversion import message_type


class Program:
    """One running executable."""

    def __init__(self, name: str, ros_arguments: list[str], parameters: dict[str, Any]) -> None:
        settings = [word for key, value in parameters.items() for word in ("-p", f"{key}:={json.dumps(value)}")]
        command = [sys.executable, "-m", "dspdh_ros.ros.programs", name, "--ros-args", *ros_arguments, *settings]
        self._log = TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(command, stdout=self._log, stderr=subprocess.STDOUT)

    @property
    def log(self) -> str:
        """Everything that the process has printed so far."""
        self._log.seek(0)
        return self._log.read()

    @property
    def resident_mb(self) -> float:
        """The process's resident memory, in MiB."""
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    @property
    def cpu_seconds(self) -> float:
        """The processor time that it has used."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> int:
        """Send Ctrl-C and return the exit code. A process that has not ended after 15 seconds is killed."""
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


class Probe:
    """A node that starts executables and talks to them. Use it in a `with` block.

    All traffic stays on loopback, in a ROS domain other than a robot's usual one.
    """

    def __init__(self) -> None:
        os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(50 + os.getpid() % 50)}
        if os.environ.get("ROS_DISTRO") == "humble":
            os.environ["ROS_LOCALHOST_ONLY"] = "1"
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("probe", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self.heard: dict[str, list[Any]] = defaultdict(list)
        self.programs: list[Program] = []
        self.publishers: dict[str, Any] = {}

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        for program in self.programs:
            program.stop()
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)

    def start(self, name: str, *ros_arguments: str, **parameters: Any) -> Program:
        """Run `node`, `camera` or `play`."""
        self.programs.append(Program(name, list(ros_arguments), parameters))
        return self.programs[-1]

    def listen(self, topic: str, kind: str = "", callback: Callable[[Any], None] | None = None) -> list[Any]:
        """Subscribe, and return the list that collects the messages if there is no callback.

        The type `kind` may be left out for the topics of `dspdh_node`.
        """
        kind = kind or TOPICS.get(topic) or TOPICS[f"~/{topic.rpartition('/')[2]}"]
        self.node.create_subscription(message_type(kind), topic, callback or self.heard[topic].append, 200)
        return self.heard[topic]

    def advertise(self, topic: str, kind: str, qos: QoSProfile | int = 5) -> Any:
        """Create a publisher, which is also kept in `publishers`."""
        self.publishers[topic] = self.node.create_publisher(message_type(kind), topic, qos)
        return self.publishers[topic]

    def spin(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Handle messages for a time, or until a condition holds; return whether it does."""
        end = time.monotonic() + seconds
        while not until() and (left := end - time.monotonic()) > 0:
            self._executor.spin_once(min(left, 0.05))
        return bool(until())

    def wait(self, condition: Callable[[], object], what: str, seconds: float = 180) -> None:
        """Handle messages until a condition holds, or raise. The default is long because a first start compiles."""
        running = [program for program in self.programs if program.process.returncode is None]
        self.spin(seconds, lambda: condition() or any(program.process.poll() is not None for program in running))
        if not condition():
            raise DspdhError(f"gave up waiting for {what}\n" + "".join(program.log for program in self.programs))

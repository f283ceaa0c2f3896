"""The executables. `python -m dspdh_ros.ros.programs NAME` runs one without an install."""

import ctypes
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

from dspdh_ros import resources
from dspdh_ros.allocator import keep_freed_memory
from dspdh_ros.errors import DspdhError


class _RosLogHandler(logging.Handler):
    """Forwards this package's Python log to a ROS logger."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.info(record.getMessage())


def _use_dds_profile() -> None:
    """Use our Fast DDS profile, unless the user has one.

    Under Fast DDS's defaults, a best-effort subscriber such as MoveIt loses many of our images.
    """
    variables = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS")
    files = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
    if not any(map(os.environ.get, variables)) and not any(map(os.path.exists, files)):
        # Fast DDS 3, which came with Kilted, has renamed the variable. ROS names its releases in alphabetical order.
        variable = variables[os.environ.get("ROS_DISTRO", "") >= "kilted"]
        os.environ[variable] = str(resources.share() / "config" / "fastdds_node.xml")


def _abandon_loading(*_: object) -> None:
    """Exit at once on a signal during start-up. Nothing is published yet, and loading can take a minute.

    Numba's compiler can swallow a `SystemExit`, and `os._exit` would leave Fast DDS's segment in /dev/shm.
    """
    ctypes.PyDLL(None).exit(0)


def _spin(module: str, name: str) -> int:
    """Run the node class `name` until Ctrl-C. It then finishes its frame and clears its outputs, even after another."""
    stop: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _abandon_loading)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The matrices are small, and idle threads spin.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    keep_freed_memory(128)
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    logger = rclpy.logging.get_logger("dspdh")
    logging.getLogger("dspdh_ros").addHandler(_RosLogHandler(logger))
    logging.getLogger("dspdh_ros").setLevel(logging.INFO)
    try:
        _use_dds_profile()
        try:
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            raise DspdhError(f"bad ROS arguments: {error}") from error
        node = getattr(import_module(f"dspdh_ros.ros.{module}"), name)()
    except (DspdhError, OSError) as error:
        logger.fatal(str(error))
        return 2
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stop.append(number))
    executor = SingleThreadedExecutor()  # The multi-threaded executor cannot keep up with 60 Hz.
    executor.add_node(node)
    while not stop:
        try:
            executor.spin_once(0.5)
        except Exception as error:  # A bad message must never end the node.
            logger.error(f"a callback failed unexpectedly, please report it: {error!r}", throttle_duration_sec=5)
    node.destroy_node()
    rclpy.shutdown()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    return 0


def node() -> int:
    """The entry point of `dspdh_node`."""
    return _spin("node", "DspdhNode")


def camera() -> int:
    """The entry point of `dspdh_camera`."""
    return _spin("camera", "SimulatedCamera")


def play() -> int:
    """The entry point of `dspdh_play`."""
    return _spin("player", "Player")


if __name__ == "__main__":
    sys.exit({"node": node, "camera": camera, "play": play}[sys.argv.pop(1)]())

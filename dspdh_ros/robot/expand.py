"""Turning a description into plain URDF text. It needs no ROS installation."""

import json
import logging
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from dspdh_ros.errors import RobotError
from dspdh_ros.typed_files import decode

CPU_SECONDS = 8
"""The processor time that a xacro may take. Those of real robots need about one second."""
_WALL_SECONDS = 120
_XACRO_TAG = "<xacro:"
_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from dspdh_ros.robot.xacro_worker import main; main()"
_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What the process that runs xacro is given."""

    text: str
    title: str
    path: str
    """The file from which relative paths start."""
    arguments: dict[str, str]


def plain_urdf(text: str) -> str:
    """A description from the network, in a form that `expand` never passes to xacro.

    xacro reads files and the environment, and its errors would quote them to whoever sent the text.
    """
    text = _without_comments(text)
    if _XACRO_TAG in text:
        raise RobotError("the robot's description has xacro tags: send plain URDF, or give the xacro file as the model")
    return text


def read_xml(path: Path) -> str:
    """The text of a description's file, without its comments."""
    if path.exists() and not path.is_file():
        raise RobotError(f"{path} is no regular file")
    return _without_comments(decode(path.read_bytes()))


def expand(source: Path | str, title: str, near: Path, arguments: dict[str, str]) -> str:
    """The XML of a file or text, with its macros, includes and substitutions expanded. `title` names it in errors."""
    if isinstance(source, str):
        text = _without_comments(source)
        if _XACRO_TAG not in source:
            return re.sub(r"\$\(find ([\w-]+)\)", r"package://\1", text)
        return _run_xacro(Request(text, title, str(near / "text"), arguments))
    try:
        text = read_xml(source)
    except OSError as error:
        raise RobotError(f"cannot read {title}: {error.strerror}") from error
    if not text.strip():
        raise RobotError(f"cannot read {title}: it is empty, or holds only comments")
    if text.startswith("version https://git-lfs"):
        raise RobotError(f"cannot read {title}: it is a Git LFS pointer: run `git lfs pull` in its repository")
    is_xacro = arguments or any(mark in text for mark in (_XACRO_TAG, "${", "$("))
    return _run_xacro(Request(text, title, str(source), arguments)) if is_xacro else text


def _run_xacro(request: Request) -> str:
    """Run xacro in a process of its own, since nothing else can stop an expression such as `9**9**9`."""
    title = request.title
    endless = RobotError(
        f"cannot read {title}: it was still expanding after {CPU_SECONDS} s: look for a macro that calls itself, or "
        "for a huge expression. If it is only large, run xacro on it and give the URDF"
    )
    try:
        command = [sys.executable, "-c", _WORKER, *map(str, sys.path)]
        worker = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=_WALL_SECONDS)
    except subprocess.TimeoutExpired:
        raise endless from None
    remarks = worker.stderr.decode(errors="replace").strip()[-2000:]
    if worker.returncode == -signal.SIGKILL:
        raise endless
    if worker.returncode:
        raise RobotError(f"cannot read {title}: xacro ended with code {worker.returncode}: {remarks}")
    if remarks:
        _log.warning("xacro says of %s: %s", title, remarks)
    answer = json.loads(worker.stdout)
    if "error" in answer:
        raise RobotError(answer["error"])
    return str(answer["xml"])


def _without_comments(text: str) -> str:
    """Blank the comments and the XML declaration. RViz's parser forgives mistakes in them, and Python's does not."""
    return re.sub(r"(?s)<!--.*?(-->|\Z)|<\?xml\s.*?(\?>|\Z)", lambda match: "\n" * match[0].count("\n"), text)

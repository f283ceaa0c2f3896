"""Where the shipped `models/` and `config/` are: in the checkout, or under an install prefix."""

import os
from pathlib import Path

from dspdh_ros.errors import DspdhError


def share() -> Path:
    """The folder that holds `models/`, `config/` and `launch/`."""
    for parent in Path(__file__).resolve().parents[1:]:
        for folder in (parent, parent / "share" / "dspdh_ros"):
            if (folder / "config" / "ament" / "dspdh_ros").is_file():
                return folder
    raise DspdhError("the package's share/dspdh_ros folder is missing: install dspdh_ros again")


def shipped(folder: str, pattern: str) -> dict[str, Path]:
    """The shipped files or folders that match, by name without suffix."""
    return {path.stem: path for path in sorted((share() / folder).glob(pattern))}


def cache() -> Path:
    """The user's cache folder, for files that can be built again, such as TensorRT engines."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dspdh_ros"


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

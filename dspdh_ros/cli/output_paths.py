"""Protecting a command's inputs from its outputs."""

import argparse
import os
from pathlib import Path

from dspdh_ros import resources
from dspdh_ros.cli.options import read_cell
from dspdh_ros.errors import DspdhError

_INPUTS = ("source", "camera", "calibration", "truth_calibration", "attachments", "ignore_zones", "scene", "cell")
"""The arguments that name a file or a folder which is read."""
_NEVER_READ = (".csv", ".html", ".mp4", ".avi")
"""The suffixes of files that may be overwritten even inside an input folder."""


def check_outputs(arguments: argparse.Namespace, *outputs: Path | None) -> None:
    """Refuse, before any work, an output that would overwrite an input or another output, or cannot be written."""
    given = [getattr(arguments, name, None) for name in _INPUTS] + getattr(arguments, "sources", [])
    given.append(resources.shipped("models", "*").get(arguments.model, arguments.model))
    if getattr(arguments, "cell", ""):
        file = read_cell(arguments)
        given += [camera.calibration for camera in file.cameras]
        given += [path for robot in file.robots for path in (robot.model, robot.attachments)]
    inputs = [Path(path).expanduser().resolve() for path in given if path]
    taken = set()
    for output in filter(None, outputs):
        path = output.resolve()
        among_inputs = any(path.is_relative_to(folder) for folder in inputs) and path.suffix.lower() not in _NEVER_READ
        if path in inputs or (among_inputs and path.exists()):
            raise DspdhError(f"{output} is an input, and is not overwritten: choose another name")
        if path in taken:
            raise DspdhError(f"{output} is named for two outputs")
        if path.is_dir():
            raise DspdhError(f"{output} is a folder that already exists: choose another name")
        folder = next(parent for parent in path.parents if parent.exists())
        is_stream = output.exists() and not output.is_file()
        if not is_stream and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise DspdhError(f"cannot write {output}: {folder} is {'read-only' if folder.is_dir() else 'no folder'}")
        taken.add(path)

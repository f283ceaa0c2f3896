"""Imported robots, kept on disk so that only the first start has to read and simplify the meshes.

An entry is named by a digest of all its inputs: the expanded URDF, the robot file, the meshes and the importer's
code. So an entry is never out of date, and two processes that make the same entry write the same files.
"""

import json
import logging
import shutil
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from dspdh_ros import resources
from dspdh_ros.atomic import atomic_path
from dspdh_ros.errors import RobotError
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.importer import build_robot, log_warnings
from dspdh_ros.robot.mesh_files import files_of
from dspdh_ros.robot.robot_file import RobotFile, read_robot_file
from dspdh_ros.robot.stored import DAMAGE, read_robot, write_robot

_MANIFEST = "robot.json"
_log = logging.getLogger(__name__)


def load_robot(source: str | Path) -> Robot:
    """Like `import_robot`, but cached. Some of the named robots are shipped already imported."""
    shipped = resources.shipped("config/imported", "*")
    if isinstance(source, str) and source in shipped:
        return _read(shipped[source])
    file = read_robot_file(source)
    folder = resources.cache() / "robots" / _digest(file)
    if folder.is_dir():
        try:
            return _read(folder)
        except DAMAGE:
            shutil.rmtree(folder, ignore_errors=True)
    robot, warnings = build_robot(file)
    try:
        store(robot, folder, warnings)
    except OSError as error:
        if not folder.is_dir():  # If it is there, another process stored the same entry first.
            _log.warning("Cannot cache %s, so the next start will import it again: %s", robot.name, error)
    return robot


def store(robot: Robot, folder: Path, warnings: Sequence[str] = ()) -> None:
    """Write a robot to a new folder atomically. The import's warnings are logged again whenever it is read."""
    with atomic_path(folder) as draft:
        draft.mkdir()
        manifest = {**write_robot(robot, draft), "warnings": warnings}
        (draft / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _read(folder: Path) -> Robot:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    robot = read_robot(folder, manifest)
    log_warnings(robot.name, manifest.get("warnings", ()))
    return robot


def _digest(file: RobotFile) -> str:
    digest = sha256(repr((file.name, file.urdf.text, file.choices, file.licence)).encode())
    meshes = [path for shapes in file.urdf.shapes for shape in shapes if shape.file for path in files_of(shape.file)]
    for path in (*dict.fromkeys(meshes), *sorted(Path(__file__).parent.glob("*.py"))):
        try:
            digest.update(sha256(path.read_bytes()).digest())
        except OSError as error:
            raise RobotError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()[:32]

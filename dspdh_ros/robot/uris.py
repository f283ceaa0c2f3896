"""Finding the packages and files that a description names, as ROS and Gazebo do."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from dspdh_ros.errors import RobotError

_GAZEBO_PATHS = ("GZ_SIM_RESOURCE_PATH", "IGN_GAZEBO_RESOURCE_PATH", "GAZEBO_MODEL_PATH")
_SCHEME = re.compile(r"(?:file:/*(?=package:))?(?:([a-z][a-z0-9+]+):(?://|(?=/)))?(.*)", re.IGNORECASE | re.DOTALL)


def find_package(name: str, near: Path) -> Path:
    """A ROS package's folder: around `near`, in a workspace, on Gazebo's paths, or in a pip package of that name."""
    declaration = re.compile(rb"<name>\s*%s\s*</name>" % re.escape(name.encode()))
    for folder in _package_folders(name, near):
        manifest = folder / "package.xml"
        if (folder.name == name and os.path.isdir(folder)) or (
            os.path.isfile(manifest) and declaration.search(manifest.read_bytes())
        ):
            return folder
    for distribution in metadata.distributions(name=name):
        for file in distribution.files or ():
            if f"share/{name}/" in file.as_posix():
                return Path(str(file.locate()).partition(f"share/{name}/")[0], "share", name)
    raise RobotError(package_not_found(name))


def package_not_found(name: str) -> str:
    """The message for a missing package."""
    return f"package {name} not found: install it, source its workspace or set ROS_PACKAGE_PATH"


def _package_folders(name: str, near: Path) -> Iterator[Path]:
    """The folders that may be the package, most likely first."""
    # colcon's install/<name> is a prefix with the package's name, so the share folder in it must be tried first.
    layouts = (f"share/{name}", "", f"{name}/share/{name}", name)
    yield from (parent / layout for parent in (near, *near.parents) for layout in layouts)
    yield from (prefix / "share" / name for prefix in _paths("AMENT_PREFIX_PATH"))
    roots = _paths("ROS_PACKAGE_PATH")
    yield from (folder for root in roots for folder in (root, root / name))
    yield from (root / name for variable in _GAZEBO_PATHS for root in _paths(variable))
    yield Path("~/.gazebo/models", name).expanduser()
    for root in (*roots, *(parent for parent in near.parents if parent.name == "src")):
        for pattern in ("*/package.xml", "*/*/package.xml"):
            yield from (manifest.parent for manifest in sorted(root.glob(pattern)))


def _paths(variable: str) -> list[Path]:
    return [Path(path) for path in os.environ.get(variable, "").split(os.pathsep) if path]


def resolve(uri: str, near: Path, find: Callable[[str, Path], Path] = find_package) -> Path:
    """The file that a `package://`, `model://`, `file://` or plain path names, seen from the folder `near`.

    If the file is missing, the result is the path at which it was expected.
    """
    scheme, rest = _SCHEME.findall(uri.strip().replace("\\", "/"))[0]
    if scheme.lower() in ("package", "model"):
        package, slash, rest = rest.partition("/")
        if not package or (not slash and (near / package).is_file()):  # onshape-to-robot writes no package name.
            beside = _find_spelling(near, (rest or package).lstrip("/"))
            if not beside.exists() and "/" in rest:  # The package's name may follow one slash too many.
                with suppress(RobotError):
                    return resolve(f"package://{rest.lstrip('/')}", near, find)
            return beside
        try:
            return _find_spelling(find(unquote(package), near), rest.lstrip("/"))
        except RobotError as error:
            raise RobotError(f"{uri}: {error}") from error
    if scheme.lower() not in ("", "file"):
        raise RobotError(f"{uri}: {scheme}:// is not read; save the file, and name it by package:// or by its path")
    return _find_spelling(near, os.path.expanduser(rest.removeprefix("localhost") if scheme else rest))


def _find_spelling(folder: Path, path: str) -> Path:
    """Find a path as written, percent-decoded, or in another letter case, since Windows and macOS ignore case."""
    for file in (folder / path, folder / unquote(path)):
        if os.path.exists(file):
            return file
    found = Path(file.anchor)
    for part in file.parts[1:] if file.anchor else file.parts:
        matches = [found / part]
        if not os.path.exists(matches[0]):
            matches = [entry for entry in found.glob("*") if entry.name.lower() == part.lower()]
        if len(matches) != 1:
            return folder / path
        found = matches[0]
    return found

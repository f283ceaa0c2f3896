"""Expanding a xacro, or a plain URDF, into XML text. It needs no ROS installation."""

import io
import re
import threading
from functools import cache, partial
from pathlib import Path

import xacro
import xacro.substitution_args

from dspdh_ros.errors import RobotError
from dspdh_ros.robot.uris import find_package, package_not_found
from dspdh_ros.typed_files import decode

_XACRO_LOCK = threading.Lock()
"""This lock is needed because xacro keeps its state in globals."""
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class _Arguments(dict[str, str]):
    """A dictionary of xacro arguments that records which names the xacro declares or reads."""

    def __init__(self, given: dict[str, str]) -> None:
        super().__init__(given)
        self.asked: dict[str, None] = {}

    def __contains__(self, name: object) -> bool:
        self.asked[str(name)] = None
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        self.asked[name] = None
        return super().__getitem__(name)


def expand(source: Path | str, title: str, near: Path, arguments: dict[str, str]) -> str:
    """The XML of a file or text, with its macros, includes and substitutions expanded. `title` names it in errors."""
    text = ""
    with _XACRO_LOCK:
        # xacro's own $(find) knows only sourced workspaces, and it opens files in the locale's encoding.
        xacro.substitution_args._eval_find = cache(partial(_find_or_defer, near=near))
        xacro.open = _open
        try:
            text = _open(source).read() if isinstance(source, Path) else _without_comments(source)
            mappings = _Arguments({name: _argument(name, value, text) for name, value in arguments.items()})
            xacro.init_stacks(str(source if isinstance(source, Path) else near / "text"))
            document = xacro.parse(text)
            xacro.process_doc(document, mappings=mappings)
        except Exception as error:  # it raises whatever its parsers and expressions meet
            raise RobotError(f"cannot read {title}: {error}{_advice(source, text, error)}") from error
        finally:
            del xacro.open
    if unused := [name for name in arguments if name not in mappings.asked]:
        raise RobotError(
            f"{title} has no argument {unused[0]!r}; its arguments are {', '.join(mappings.asked) or 'none'}"
        )
    return str(document.toxml())


def _open(path: str | Path) -> io.StringIO:
    with open(path, "rb") as file:
        return io.StringIO(_without_comments(decode(file.read())), newline=None)


def _without_comments(text: str) -> str:
    """Blank the comments and the XML declaration. RViz's parser forgives mistakes in them, and Python's does not."""
    return re.sub(r"(?s)<!--.*?-->|<\?xml\s.*?\?>", lambda match: "\n" * match[0].count("\n"), text)


def _argument(name: str, value: str, text: str) -> str:
    """Translate yes, no, on and off for an argument whose default is true or false, since xacro knows only those."""
    switch = re.search(rf"""(?i):arg\s+name=["']{re.escape(name)}["']\s+default=["'](true|false)["']""", text)
    return _SWITCHES.get(value.lower(), value) if switch else value


def _advice(source: Path | str, text: str, error: Exception) -> str:
    """A sentence to append to the error of a xacro that failed, if there is a likely fix."""
    if text.startswith("version https://git-lfs"):
        return ". It is a Git LFS pointer: run `git lfs pull` in its repository"
    if package := re.search(r"package://([^/\s]+)", str(error)):
        return f". {package_not_found(package[1])}"
    if not isinstance(source, Path) or not isinstance(error, xacro.XacroException):
        return ""
    names = dict.fromkeys(re.findall(r"""(?:\$\(arg\s+|:arg\s+name=["'])([\w-]+)""", text))
    if not names and "substitution argument" not in str(error):
        return ""
    return (
        f". If it needs arguments, write a robot file such as robot.yaml with the two lines `urdf: {source}` and "
        "`xacro_arguments: {NAME: VALUE}`, and give that file instead"
        + (f". Its arguments are {', '.join(names)}" if names else "")
    )


def _find_or_defer(package: str, near: Path) -> str:
    """A package's folder, or its URI if it is missing. That fails only if a file is then read from it.

    So a package that only a Gazebo plugin names need not be installed.
    """
    try:
        return str(find_package(package, near))
    except RobotError:
        return f"package://{package}"

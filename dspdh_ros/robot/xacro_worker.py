"""The process in which xacro expands one file, with limits on its time and its memory."""

import io
import json
import re
import resource
import sys
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path

import xacro
import xacro.substitution_args

from dspdh_ros.errors import RobotError
from dspdh_ros.robot.expand import CPU_SECONDS, Request, read_xml
from dspdh_ros.robot.uris import find_package, package_not_found

_MEMORY = 2**29
"""The bytes that the expansion may allocate."""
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


def main() -> None:
    """Read a `Request` as JSON from the standard input, and answer with `xml` or `error`."""
    request = Request(*json.load(sys.stdin))
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for kind, limit in ((resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_AS, mapped + _MEMORY)):
        if not 0 <= resource.getrlimit(kind)[1] < limit:  # A process cannot raise a limit that it has inherited.
            resource.setrlimit(kind, (limit, limit))
    try:
        with redirect_stdout(sys.stderr):
            answer = {"xml": _expand(request)}
    except RobotError as error:
        answer = {"error": str(error)}
    print(json.dumps(answer))


def _expand(request: Request) -> str:
    text, title, path, arguments = request.text, request.title, Path(request.path), request.arguments
    # xacro's own $(find) knows only sourced workspaces, and it opens files in the locale's encoding.
    xacro.substitution_args._eval_find = cache(partial(_find_or_defer, near=path.parent))
    xacro.open = lambda name: io.StringIO(read_xml(Path(name)), newline=None)
    mappings = _Arguments({name: _argument(name, value, text) for name, value in arguments.items()})
    try:
        xacro.init_stacks(str(path))
        document = xacro.parse(text)
        xacro.process_doc(document, mappings=mappings)
        xml = str(document.toxml())
    except Exception as error:  # It raises whatever its parsers and expressions meet.
        cause = getattr(error, "exc", None) or error
        if isinstance(cause, MemoryError | RecursionError):
            raise RobotError(
                f"cannot read {title}: it expands without end: look for a macro or a file that includes itself, or "
                "for a huge expression"
            ) from error
        raise RobotError(f"cannot read {title}: {error}{_advice(path, text, error)}") from error
    if unused := [name for name in arguments if name not in mappings.asked]:
        raise RobotError(
            f"{title} has no argument {unused[0]!r}; its arguments are {', '.join(mappings.asked) or 'none'}"
        )
    return xml


def _argument(name: str, value: str, text: str) -> str:
    """Translate yes, no, on and off for an argument whose default is true or false, since xacro knows only those."""
    switch = re.search(rf"""(?i):arg\s+name=["']{re.escape(name)}["']\s+default=["'](true|false)["']""", text)
    return _SWITCHES.get(value.lower(), value) if switch else value


def _advice(source: Path, text: str, error: Exception) -> str:
    """A sentence to append to the error of a xacro that failed, if there is a likely fix."""
    if package := re.search(r"package:/+([^/\s]+)", str(error)):
        return f". {package_not_found(package[1])}"
    if not source.is_file() or not isinstance(error, xacro.XacroException):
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

"""Reading the files that people type.

Handwritten files are YAML or JSON. YAML 1.1's implicit types are switched off: `no` and `on` are text, `1:30` is not
90, `010` is ten, and `1e-3` is a number. Read values with `numbers`, `number` and `flag`, whose errors name the fault.
"""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

import charset_normalizer
import numpy as np
import yaml
from numpy.typing import NDArray

from dspdh_ros.errors import DspdhError

_MAX_BYTES = 4_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_INTEGER = re.compile(r"[-+]?[0-9]+$")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_DECIMAL_POINT = "write decimals with a point, not a comma"
_TYPOGRAPHY = (
    ("[\u00a0\u2000-\u200a\u202f\u3000]", " "),
    ("[\u200b-\u200f\u2060\ufeff\x1a]", ""),
    ("\u2212|[\u2010-\u2014](?=[0-9.])", "-"),
    ("(?m)^( *)[\u2013\u2014\u2022] ", r"\1- "),
    ('(?<![^\\s:,=\\[{])[\u201c\u201d\u201e]([^\n"\u201c\u201d]*)[\u201c\u201d]', r'"\1"'),
    ("(?<![^\\s:,=\\[{])[\u2018\u2019\u201a]([^\n'\u2018\u2019]*)[\u2018\u2019]", r"'\1'"),
)
"""Patterns for the typographic spaces, minus signs, dashes and quotes of word processors, with their ASCII forms."""


class _Spelled:
    """A number whose `str` is as it was typed, so that a name such as 007 or 1.10 survives."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Integer(_Spelled, int):
    pass


class _Real(_Spelled, float):
    pass


class _Loader(yaml.SafeLoader):
    """A loader whose only implicit types are decimal numbers, true, false and null. It refuses a repeated key."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        value = _Integer(node.value) if _INTEGER.match(node.value) else _Real(node.value)
        value.spelling = node.value
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            if node.flow_style and str(key.value).isdigit() and value.value == "":  # {radius: 0,05}
                raise yaml.MarkedYAMLError(problem=_DECIMAL_POINT, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _tag, _pattern in (
    ("float", _NUMBER),
    ("bool", re.compile("(?i)(true|false)$")),
    ("null", re.compile("(~|null|Null|NULL|)$")),
    ("merge", re.compile("<<$")),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", _pattern, None)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_mapping)


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows' western code page, without a byte order mark."""
    return str(charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best() or "")


def plain_typography(text: str) -> str:
    """The text with ASCII in place of typographic spaces, minus signs and quotes."""
    for pattern, replacement in _TYPOGRAPHY:
        text = re.sub(pattern, replacement, text)
    return text


def read_text(path: Path) -> str:
    """Read a handwritten file in any supported encoding, and make its typography plain."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise DspdhError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise DspdhError(f"{path} is over {_MAX_BYTES // 10**6} MB, the limit for a YAML or JSON file")
    return plain_typography(decode(data))


def parse_documents(text: str, path: Path) -> list[dict[str, Any]]:
    """Parse YAML or JSON text into a mapping for each document that is not empty. `path` names it in errors."""
    # OpenCV's first line, a Markdown fence and a // comment become YAML comments, and a tab one level of indentation.
    level = min(map(len, re.findall(r"(?m)^( {2,})\S", text)), default=4)
    hint = ". Indent with spaces only" if re.search(r"(?m)^ *\t", text) and re.search("(?m)^ ", text) else ""
    text = re.sub(r"(?m)^(%YAML:|```|[ \t]*//)", "#", text).expandtabs(level)
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise DspdhError(f"{path} is not valid YAML or JSON: line {line}: {cause}{hint}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise DspdhError(f"{path} is not valid YAML or JSON: {str(error).splitlines()[0]}") from error
    if any(isinstance(document, list) for document in documents):
        raise DspdhError(f"{path} is a bare list: put its key, such as `attachments:` or `zones:`, on a line above it")
    if not documents:
        raise DspdhError(f"{path} is empty" + ", apart from comments" * ("#" in text))
    if not all(isinstance(document, dict) for document in documents):
        raise DspdhError(f"{path} must hold `key: value` lines, with a space after each colon")
    return documents


def read_mapping(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """Read a YAML or JSON file of `key: value` pairs, allowing only `keys` if they are given."""
    content, *others = parse_documents(read_text(path), path)
    if others:
        raise DspdhError(f"{path} holds {len(others) + 1} documents, separated by `---`: merge them into one")
    return content if keys is None else mapping(content, str(path), keys)


def mapping(value: Any, what: str, keys: Collection[str]) -> dict[str, Any]:
    """Check that `value` is a mapping with no keys but `keys`, and return it. `what` names it in errors."""
    if not isinstance(value, dict):
        found = "but is empty" if value is None else f"not {value!r:.80}"
        raise DspdhError(f"{what} must hold `key: value` pairs with the keys {', '.join(keys)}, {found}")
    for key in value:
        if key not in keys:
            raise DspdhError(f"{what} has an unknown key {key!r}; the keys are {', '.join(keys)}")
    return value


def numbers(value: Any, what: str, count: int | None = None) -> NDArray[np.float64]:
    """Read finite numbers into a flat array, from a number, a list, a list of equal rows, or text such as "0 0 0.1".

    `what` names the value in errors, as in "tool.yaml: xyz".
    """
    rows = value if isinstance(value, list | tuple) else [value]
    table = [row if isinstance(row, list | tuple) else [row] for row in rows]
    words = [word for row in table for item in row for word in str(item).replace(";", " ").split() or [""]]
    wanted = "numbers" if count is None else "a number" if count == 1 else f"{count} numbers"
    if pairs := next((item for row in table for item in row if isinstance(item, dict)), None):
        raise DspdhError(f"{what} must hold {wanted} without keys, but has the keys {', '.join(map(str, pairs))}")
    for word in words:
        if not _NUMBER.match(word) or not math.isfinite(float(word)):
            found = "nothing" if word in ("None", "") else f"{word!r:.40}"
            hint = f": {_DECIMAL_POINT}" if re.search("[0-9],[0-9]", word) else ""
            raise DspdhError(f"{what} must hold {wanted}, but has {found}{hint}")
    if count not in (None, len(words)):
        hint = f": {_DECIMAL_POINT}" if len(words) > (count or 0) and all(map(_INTEGER.match, words)) else ""
        raise DspdhError(f"{what} must hold {wanted}, but has {len(words)}{hint}")
    if len({len(row) for row in table}) > 1:
        raise DspdhError(f"{what} has rows of different lengths")
    return np.array([float(word) for word in words])


def matrix(value: Any, what: str, count: int | None = None) -> NDArray[np.float64]:
    """Like `numbers`, but it also reads the `{rows, cols, data}` form that ROS and OpenCV write."""
    if not isinstance(value, dict):
        return numbers(value, what, count)
    mapping(value, what, ("rows", "cols", "data", "dt", "type_id"))
    if "rows" in value and "cols" in value:
        rows, columns = whole_number(value["rows"], f"{what}: rows"), whole_number(value["cols"], f"{what}: cols")
        numbers(value.get("data"), f"{what}, with rows: {rows} and cols: {columns},", rows * columns)
    return numbers(value.get("data"), what, count)


def number(value: Any, what: str) -> float:
    """One finite number."""
    return float(numbers(value, what, 1)[0])


def whole_number(value: Any, what: str) -> int:
    """One integer."""
    if not number(value, what).is_integer():
        raise DspdhError(f"{what} must be a whole number, not {value}")
    return int(number(value, what))


def name_in(value: Any, what: str) -> str:
    """A name, such as a link's. It keeps its spelling even if it looks like a number."""
    if value is None or not str(value).strip():
        raise DspdhError(f"{what} is empty: give a name")
    if isinstance(value, list | dict):
        raise DspdhError(f"{what} must be one name, not {value!r:.40}")
    return str(value)


def flag(value: Any, what: str) -> bool:
    """True or false, which may also be typed as yes or no, on or off, 1 or 0."""
    if str(value).lower() not in _FLAGS:
        raise DspdhError(
            f"{what} must be true or false, " + ("but is empty" if value is None else f"not {value!r:.40}")
        )
    return _FLAGS[str(value).lower()]

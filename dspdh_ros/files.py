"""Reading settings files, and writing outputs whole or not at all."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from dspdh_ros.errors import DspdhError


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_mapping(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """Read a YAML or JSON file of `key: value` pairs, allowing only `keys` if they are given."""
    try:
        with path.open("rb") as file:
            content = next(yaml.load_all(file, _Loader), None)  # `ros2 topic echo` ends with a "---"
    except OSError as error:
        raise DspdhError(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise DspdhError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise DspdhError(f"{path} must hold `key: value` lines")
    for key in content:
        if keys is not None and key not in keys:
            raise DspdhError(f"{path} has an unknown key {key!r}; the keys are {', '.join(keys)}")
    return content


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or new folder, and move it to `path` if the block ends well."""
    if path.exists() and not path.is_file() and not path.is_dir():  # /dev/stdout or a pipe is no file to replace
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch) / path.name
        yield draft
        os.replace(draft, path)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file whole."""
    with whole(path) as draft:
        draft.write_text(text, "utf-8")

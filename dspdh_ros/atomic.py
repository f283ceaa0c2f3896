"""Writing an output completely or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Write atomically: yield a scratch path for a file or new folder, and move it to `path` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():  # /dev/stdout or a pipe cannot be replaced.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch) / path.name
        yield draft
        os.replace(draft, path)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic_path(path) as draft:
        draft.write_text(text, "utf-8")

"""Reading bag files from the front, for those whose index or end is missing."""

import bz2
import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import lz4.frame
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

Record = tuple[str, str, int, bytes]
"""Topic, message type, record time in nanoseconds, and serialised message."""
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
"""The op codes of a ROS 1 bag's records."""


def scan(path: Path) -> Iterator[Record]:
    """Every message up to the damage, where this raises whatever the format's parser does."""
    if path.suffix == ".db3":
        yield from _sqlite(path)
        return
    with path.open("rb") as file:
        if path.suffix == ".mcap":
            yield from _mcap(file)
        elif file.readline(32) == b"#ROSBAG V2.0\n":
            yield from _ros1(file, {})


def with_log_applied(path: Path, scratch: Path) -> Path:
    """A database that was not closed keeps its last messages in a log. Replaying that writes, so do it on a copy."""
    if not (log := Path(f"{path}-wal")).exists():
        return path
    shutil.copyfile(log, scratch / log.name)
    copy = shutil.copyfile(path, scratch / path.name)
    with suppress(sqlite3.Error), closing(sqlite3.connect(copy)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return copy


def _sqlite(path: Path) -> Iterator[Record]:
    uri = f"{path.absolute().as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
        database.execute("PRAGMA writable_schema = ON")  # lets a file be shorter than its header says
        topics = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        for topic, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages"):
            yield *topics[topic], time, data


def _mcap(file: BinaryIO) -> Iterator[Record]:
    types, topics = {0: ""}, {}
    for record in StreamReader(file, validate_crcs=True, record_size_limit=1 << 30).records:
        if isinstance(record, Schema):
            types[record.id] = record.name
        elif isinstance(record, Channel):
            topics[record.id] = record.topic, types[record.schema_id]
        elif isinstance(record, Message):
            yield *topics[record.channel_id], record.log_time, record.data


def _ros1(file: BinaryIO, topics: dict[bytes, tuple[str, str]]) -> Iterator[Record]:
    while size := file.read(4):
        header = _fields(_block(file, size))
        if header["op"] == _CHUNK and header["compression"] == b"none":
            file.read(4)  # The chunk's records follow as they are, and an unfinished chunk states no length.
            continue
        data = _block(file, file.read(4))
        if header["op"] == _CHUNK:
            unpack = bz2.decompress if header["compression"] == b"bz2" else lz4.frame.decompress
            yield from _ros1(BytesIO(unpack(data)), topics)
        elif header["op"] == _CONNECTION:
            topics[header["conn"]] = header["topic"].decode(), _fields(data)["type"].decode().replace("/", "/msg/")
        elif header["op"] == _MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield *topics[header["conn"]], seconds * 10**9 + nanoseconds, data


def _block(file: BinaryIO, size: bytes) -> bytes:
    (length,) = struct.unpack("<I", size)
    if length > 1 << 30 or len(data := file.read(length)) < length:
        raise EOFError
    return data


def _fields(data: bytes) -> dict[str, bytes]:
    file = BytesIO(data)
    fields = {}
    while size := file.read(4):
        name, _, value = _block(file, size).partition(b"=")
        fields[name.decode()] = value
    return fields

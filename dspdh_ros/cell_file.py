"""The file that lists a cell's cameras and robots."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from dspdh_ros import resources
from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import ROOM, Settings, StreamSettings
from dspdh_ros.typed_files import flag, mapping, number, numbers, read_mapping

MAX_ENTRIES = 8
"""The most cameras, and the most robots, that a cell may have."""
_NAME = re.compile("[A-Za-z](_?[A-Za-z0-9])*_?")


@dataclass(frozen=True)
class CameraEntry:
    """One camera. An empty topic is found automatically. The name is empty if no cell file lists the camera."""

    name: str = ""
    depth_topic: str = ""
    info_topic: str = ""
    stream: StreamSettings = field(default_factory=StreamSettings)
    calibration: str = ""
    """The file with the camera's pose relative to the cell's first robot."""
    time_offset: float = 0.0
    """Seconds added to its stamps to bring them on to the other cameras' clock."""


@dataclass(frozen=True)
class RobotEntry:
    """One robot. The name is empty if no cell file lists the robot."""

    name: str = ""
    model: str = Settings.model
    joint_states_topic: str | None = None
    """With None the topic is found automatically. With an empty string no joint states are read."""
    attachments: str = ""
    base_frame: str = ""
    prefix: str = ""
    tf_prefix: str = ""
    workspace: tuple[float, ...] = ()


@dataclass(frozen=True)
class CellFile:
    """A cell's cameras and robots. Positions are given in the first camera's optical frame."""

    cameras: tuple[CameraEntry, ...] = (CameraEntry(),)
    robots: tuple[RobotEntry, ...] = (RobotEntry(),)

    @property
    def is_named(self) -> bool:
        """Whether a file describes it. Its outputs then say which camera and robot they belong to."""
        return bool(self.cameras[0].name or self.robots[0].name)

    @classmethod
    def load(cls, source: str | Path | Mapping[str, Any], camera: CameraEntry, robot: RobotEntry) -> "CellFile":
        """Read a file, or a mapping like its content. Paths are relative to the file.

        `camera` and `robot` hold the settings that were given outside it. They stand for a section that the file
        lacks, and for a key that an entry lacks. An empty `source` lacks both sections.
        """
        if isinstance(source, Mapping):
            content, what, folder = dict(source), "the cell", Path()
        elif source:
            path = Path(source).expanduser()
            content, what, folder = read_mapping(path), str(source), path.parent
        else:
            return cls((camera,), (robot,))
        mapping(content, what, ("cameras", "robots"))
        cameras = [_camera(*entry, folder, camera) for entry in _entries(content, "cameras", what)] or [camera]
        robots = [_robot(*entry, folder, robot) for entry in _entries(content, "robots", what)] or [robot]
        _refuse_shared(what, [entry.name for entry in cameras] + [entry.name for entry in robots], "the name")
        _refuse_shared(what, [_without_slashes(entry.depth_topic) for entry in cameras], "the depth topic")
        _refuse_shared(what, [entry.info_topic for entry in cameras], "the camera_info topic")
        for key in ("base_frame", "prefix", "tf_prefix", "workspace"):
            _refuse_shared(what, [_without_slashes(getattr(entry, key)) for entry in robots], f"the {key}")
        return cls(tuple(cameras), tuple(robots))


def _without_slashes(value: Any) -> Any:
    return value.strip("/") if isinstance(value, str) else value


def _refuse_shared(what: str, values: list[Any], kind: str) -> None:
    for value in filter(None, values):
        if values.count(value) > 1:
            raise DspdhError(f"{what} has {kind} {value} twice: each entry needs its own")


def _entries(content: dict[str, Any], section: str, what: str) -> list[tuple[str, dict[str, Any], str]]:
    """For each entry of a section: its name, its content, and the words by which errors refer to it."""
    entries = content.get(section, {})
    if not isinstance(entries, dict) or (section in content and not entries):
        raise DspdhError(f"{what}: {section} must hold a line `name: {{key: value}}` for each one")
    if len(entries) > MAX_ENTRIES:
        raise DspdhError(f"{what} has {len(entries)} {section}, and the limit is {MAX_ENTRIES}")
    for name in entries:
        if not _NAME.fullmatch(str(name)):
            raise DspdhError(
                f"{what}: the name {name!r} goes into topics, so it must be a letter followed by letters, digits and "
                "single underscores"
            )
    if "pose" in entries:
        raise DspdhError(f"{what}: the name pose is taken by the node's own diagnostics")
    return [(name, {} if keys is None else keys, f"{what}: {name}") for name, keys in entries.items()]


def _text(entry: dict[str, Any], key: str, what: str) -> str:
    if isinstance(entry[key], list | dict | bool):
        raise DspdhError(f"{what}: {key} must be text, not {entry[key]!r:.40}")
    return "" if entry[key] is None else str(entry[key]).strip()


def _path(text: str, folder: Path) -> str:
    return str(folder / Path(text.replace("\\", "/")).expanduser()) if text else ""


def _camera(name: str, entry: dict[str, Any], what: str, folder: Path, camera: CameraEntry) -> CameraEntry:
    stream_keys = [setting.name for setting in fields(StreamSettings)]
    mapping(entry, what, ("preset", "depth_topic", "info_topic", *stream_keys, "calibration", "time_offset"))
    if "depth_topic" in entry:  # The camera_info then defaults to the topic beside it.
        entry = {"info_topic": ""} | entry
    if "preset" in entry:
        presets, preset = resources.shipped("config", "cameras/*.yaml"), _text(entry, "preset", what)
        if preset not in presets:
            raise DspdhError(f"{what} has an unknown preset {preset!r}; the presets are {', '.join(presets)}")
        entry = read_mapping(presets[preset])["/**"]["ros__parameters"] | entry
    given = {key: entry[key] for key in stream_keys if key in entry}
    if "depth_unit" in given:
        given["depth_unit"] = number(given["depth_unit"], f"{what}: depth_unit")
    if given.get("rectified", "auto") != "auto":
        given["rectified"] = flag(given["rectified"], f"{what}: rectified")
    try:
        stream = replace(camera.stream, **given)
    except DspdhError as error:
        raise DspdhError(f"{what}: {error}") from error
    texts: dict[str, Any] = {key: _text(entry, key, what) for key in ("depth_topic", "info_topic") if key in entry}
    if "calibration" in entry:
        texts["calibration"] = _path(_text(entry, "calibration", what), folder)
    offset = number(entry.get("time_offset", 0), f"{what}: time_offset")
    return replace(camera, name=name, stream=stream, time_offset=offset, **texts)


def _robot(name: str, entry: dict[str, Any], what: str, folder: Path, robot: RobotEntry) -> RobotEntry:
    mapping(entry, what, [key.name for key in fields(RobotEntry)][1:])
    values: dict[str, Any] = {key: _text(entry, key, what) for key in entry if key != "workspace"}
    if "attachments" in values:
        values["attachments"] = _path(values["attachments"], folder)
    if model := values.get("model"):
        beside = Path(_path(model, folder))
        values["model"] = str(beside) if "://" not in model and (beside.suffix or beside.is_dir()) else model
    elif model == "" or robot.model == Settings.model:  # The user has not chosen the default model.
        raise DspdhError(
            f"{what} needs a model: a shipped model's name, a model folder, or a URDF, xacro or robot file"
        )
    if "workspace" in entry:
        values["workspace"] = tuple(numbers(entry["workspace"], f"{what}: workspace", 6).tolist())
        if max(map(abs, Settings(workspace=values["workspace"]).workspace)) > ROOM:
            raise DspdhError(f"{what}: workspace must be in metres, and reach at most {ROOM:g}")
    return replace(robot, name=name, **values)

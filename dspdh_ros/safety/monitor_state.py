"""What the monitor knows of a cell between images: the robots, the zones, the scene, and each camera's past."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Evidence, Other
from dspdh_ros.safety.envelope import Body, Envelope
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.safety.learning import Samples
from dspdh_ros.safety.segments import FreeSpace
from dspdh_ros.safety.shadows import ShadowWatch
from dspdh_ros.safety.shapes import Attachments, read_attachments, read_zones
from dspdh_ros.sensing.freeze import FreezeCheck
from dspdh_ros.settings import SafetySettings

_OLDEST = 0.25
"""Seconds after which another camera's image is of no use: a hand may have moved half a metre."""


class LatestImage(NamedTuple):
    """What a camera's latest image offers the others."""

    evidence: Evidence
    free: FreeSpace
    camera_from_cell: Array
    stamp: float


@dataclass
class CameraHistory:
    """What is kept of one camera's images."""

    bases: Array
    """(R, 4, 4): each robot's last known `camera_from_base`."""
    whole: dict[int, tuple[Pose, float]] = field(default_factory=dict)
    """By robot, its last pose with every moving link placed, and the stamp of that."""
    freeze: FreezeCheck = field(default_factory=FreezeCheck)
    shadows: ShadowWatch = field(default_factory=ShadowWatch)
    stamp: float | None = None
    """Of the last image in which the shadows were followed."""
    latest: LatestImage | None = None


class MonitorState:
    """The state that `Monitor` changes and each `MonitorResult` reads."""

    def __init__(
        self,
        robots: Sequence[Robot],
        names: Sequence[str],
        files: Sequence[str],
        cameras: int,
        settings: SafetySettings,
    ) -> None:
        self.settings, self.names = settings, list(names)
        self.envelopes = [
            Envelope(
                robot,
                settings.margin,
                read_attachments(Path(file).expanduser(), robot) if file else Attachments({}, set()),
            )
            for robot, file in zip(robots, files, strict=True)
        ]
        self.zones = (
            read_zones(Path(settings.ignore_zones).expanduser(), robots, names) if settings.ignore_zones else []
        )
        self.cameras = [CameraHistory(np.full((len(robots), 4, 4), np.nan)) for _ in range(cameras)]
        self.samples: list[Samples | None] | None = None
        """By camera, while a scene is being learnt."""
        self.scene: FixedScene | None = None
        self._tools: tuple[FixedScene | None, list[list[Body]]] = None, [[] for _ in robots]

    def use(self, scene: FixedScene | None, what: str = "the scene") -> None:
        """Make a scene the fixed one, if it was learnt in such a cell."""
        if scene:
            learnt, given = (len(scene.views), len(scene.tools)), (len(self.cameras), len(self.envelopes))
            if learnt != given:
                raise DspdhError(
                    f"{what} was learnt with {learnt[0]} camera(s) and {learnt[1]} robot(s), but there are "
                    f"{given[0]} and {given[1]}: learn it again"
                )
            for envelope, tools in zip(self.envelopes, scene.tools, strict=True):
                if not tools.keys() <= {envelope.robot.kinematics.links[link] for link in envelope.flanges}:
                    raise DspdhError(f"{what} was learnt with another robot than {envelope.robot.name}: learn it again")
        self.scene = scene
        for camera in self.cameras:
            camera.shadows, camera.latest = ShadowWatch(), None

    def tools(self) -> list[list[Body]]:
        """By robot, those of the scene. They are built on first use."""
        scene = self.scene
        if self._tools[0] is not scene:
            profiles = scene.tools if scene else [{}] * len(self.envelopes)
            self._tools = scene, [e.tool_bodies(tools) for e, tools in zip(self.envelopes, profiles, strict=True)]
        return self._tools[1]

    def others(self, index: int, camera_from_cell: Array, stamp: float) -> list[Other]:
        """The recent images of all cameras but one, as seen from that one."""
        cell_from_camera = np.linalg.inv(camera_from_cell)
        return [
            Other(latest.evidence, latest.free, latest.camera_from_cell @ cell_from_camera, abs(stamp - latest.stamp))
            for number, camera in enumerate(self.cameras)
            if number != index and (latest := camera.latest) and abs(stamp - latest.stamp) <= _OLDEST
        ]

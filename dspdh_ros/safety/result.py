"""The self-filter and the clearance of one image."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.clearance import Clearance, Limit, gather, measure
from dspdh_ros.safety.envelope import PlacedEnvelope
from dspdh_ros.safety.grid import Grid, coarse_grid, full_grid, grown
from dspdh_ros.safety.learning import Sample
from dspdh_ros.safety.monitor_state import LatestImage, MonitorState
from dspdh_ros.safety.occupancy import Occupancy
from dspdh_ros.safety.self_filter import OFF_ROBOT, nearness, robot_mask
from dspdh_ros.safety.shadows import SPEED
from dspdh_ros.safety.solid import outline_of
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import metres
from dspdh_ros.sensing.frames import elapsed

IGNORE_ZONES = "ignore_zones"
"""The key of the warning that a zone cannot be placed."""
_BASE_MOVED = 0.04
"""Metres from its place in the scene at which a base, or the camera, has moved."""
_BRIDGED = 0.08
"""Seconds for which a link between two placed ones is taken to be where it was."""
_UNLEARNT_SCATTER = 0.6
"""The share of the margin that a robot's own readings are taken to reach, where that was not learnt."""
_RESIDUALS = 8
"""They also reach this many median residuals of the fit, through the noise and the pose's error together."""


class MonitorResult:
    """One image. Each result is worked out when it is first asked for."""

    def __init__(
        self,
        state: MonitorState,
        depth: Array,
        camera: Camera,
        poses: Sequence[Pose],
        index: int,
        camera_from_cell: Array | None,
        stamp: float | None,
    ) -> None:
        self.depth, self.camera, self.poses, self.pose, self.index = depth, camera, poses, poses[0], index
        self._state, self._history = state, state.cameras[index]
        self._camera_from_cell, self._stamp = camera_from_cell, stamp
        self._frozen, self._age = self._history.freeze.update(depth, stamp), self._history.freeze.age
        tracked = next((pose for pose in poses if pose.status == Status.TRACKING), poses[0])
        self.scale, self.corrected_camera = tracked.depth_factor, tracked.corrected_camera(camera)
        """The corrections of the depth and of the intrinsics that the robots' sizes have shown."""
        bases = np.array([pose.fitted_poses[0] for pose in poses])
        self._bases = self._history.bases = np.where(np.isfinite(bases), bases, self._history.bases)
        self._filled, self._strays = zip(*map(self._bridge, range(len(poses))), strict=True)

    def _bridge(self, robot: int) -> tuple[Pose, float]:
        """A robot's pose without the gap of an elbow that passes behind its arm, and how far that may have moved."""
        pose, envelope, whole = self.poses[robot], self._state.envelopes[robot], self._history.whole
        if self._stamp is not None and not envelope.gaps(pose).any():
            whole[robot] = pose, self._stamp
        elif self._stamp is not None and robot in whole:
            earlier, age = whole[robot][0], self._stamp - whole[robot][1]
            if 0 < age < _BRIDGED and (filled := envelope.bridged(pose, earlier)):
                return filled, SPEED * age
        return pose, 0.0

    @cached_property
    def metres(self) -> Array:
        """The image as float32 metres, as the camera read it."""
        return metres(self.depth)

    @cached_property
    def mask(self) -> Array:
        """uint8 of the image's size: 255 on the robots and within their margins, but for what is seen to intrude."""
        grid = full_grid(self.corrected_camera)
        corrected = self.metres if self.scale == 1 else self.metres * np.float32(self.scale)
        near = nearness(self._robots, corrected, grid)
        mask, occupancy = robot_mask(near, corrected, grid), self._occupancy
        if isinstance(occupancy, Occupancy) and len(occupancy.touched):
            step = occupancy.grid.step
            around = grown(occupancy.intruding, 1).repeat(step, 0).repeat(step, 1)[: len(mask), : mask.shape[1]]
            mask[around & (near.gap != OFF_ROBOT) & (near.gap > occupancy.scatter[near.solid])] = 0
        return mask

    @cached_property
    def filtered(self) -> Array:
        """The image without the robots: 0 there if it is integer, NaN if float."""
        image = self.depth.copy()
        np.copyto(image, image.dtype.type(0 if image.dtype == np.uint16 else np.nan), where=self.mask > 0)
        return image

    @property
    def clearance(self) -> Clearance:
        """That of the first robot."""
        return self.clearances[0]

    @cached_property
    def clearances(self) -> list[Clearance]:
        """By robot. Asking for them also offers this image to the other cameras."""
        occupancy, history, state = self._occupancy, self._history, self._state
        history.latest = None
        if isinstance(occupancy, Reason):
            return [Clearance(math.nan, occupancy)] * len(self.poses)
        base = next(base for base, robot in zip(self._bases, self._robots, strict=True) if robot.whole)
        occupancy.add_shadows(history.shadows, base, elapsed(history.stamp, self._stamp or 0.0))
        history.stamp = self._stamp
        if len(state.cameras) > 1 and self._camera_from_cell is not None and self._stamp is not None:
            taken = self._stamp - self._age
            others = state.others(self.index, self._camera_from_cell, taken)
            evidence = gather(occupancy, others)
            history.latest = LatestImage(evidence, occupancy.free, self._camera_from_cell, taken)
        else:
            others, evidence = [], gather(occupancy, [])
        found, first_solid = [], 0
        parts = zip(state.envelopes, self._robots, self.poses, self._strays, strict=True)
        for envelope, robot, pose, stray in parts:
            touched = any(0 <= solid - first_solid < len(robot.solids) for solid in occupancy.touched)
            first_solid += len(robot.solids)
            if not robot.whole:
                found.append(Clearance(math.nan, Reason.ROBOT_NOT_WHOLE))
                continue
            allowance = max(envelope.doubt(pose), stray) + SPEED * self._age
            clearance = measure(robot, pose.link_names, evidence, others, allowance, state.settings.max_clearance)
            found.append(clearance._replace(distance=0.0, limit=Limit.SEEN) if touched else clearance)
        return found

    @property
    def warnings(self) -> dict[str, str]:
        """What keeps the settings from taking effect in this image."""
        lost = [
            str(number)
            for number, (zone, pose) in enumerate(zip(self._state.zones, self._zone_parents, strict=True), 1)
            if np.isnan(pose).any() and zone.shape.link is not None and self.poses[zone.robot].status == Status.TRACKING
        ]
        message = (
            f"zone {', '.join(lost)} is not ignored, because the way that the robot's base faces is not known: supply "
            "the camera's pose, or give the zone in the camera's frame"
        )
        return {IGNORE_ZONES: message} if lost else {}

    def outlines(self) -> list[tuple[str, Array]]:
        """The line segments (N, 2, 3), in this camera's frame, of each "attachment", learnt "tool" and "zone"."""
        state, found = self._state, []
        tools = state.scene.tools if state.scene else [{}] * len(self.poses)
        for envelope, pose, profiles in zip(state.envelopes, self.poses, tools, strict=True):
            kinematics = envelope.robot.kinematics
            found += [("attachment", apply(pose.fitted_poses[shape.link], shape.outline)) for shape in envelope.shapes]
            for link, profile in zip(map(kinematics.link, profiles), profiles.values(), strict=True):
                found.append(("tool", apply(pose.fitted_poses[link], outline_of(profile, kinematics.tree.axis[link]))))
        for zone, camera_from_parent in zip(state.zones, self._zone_parents, strict=True):
            found.append(("zone", apply(camera_from_parent, zone.shape.outline)))
        return [(kind, lines) for kind, lines in found if np.isfinite(lines).all()]

    @property
    def sample(self) -> Sample | None:
        """What the scene is learnt from, if this image will do for that."""
        if self._frozen or any(self._strays) or not all(robot.whole for robot in self._place_robots()):
            return None
        return Sample(self._cells, self.scale, self._grid, self.poses, self._bases)

    @cached_property
    def _grid(self) -> Grid:
        return coarse_grid(self.camera, self.corrected_camera)

    @cached_property
    def _cells(self) -> Array:
        return metres(self._grid.sample(self.depth))

    @cached_property
    def _robots(self) -> list[PlacedEnvelope]:
        return self._place_robots()

    def _place_robots(self) -> list[PlacedEnvelope]:
        """With the tools of the scene that is now in use. The learning may yet change those for this very image."""
        parts = zip(self._state.envelopes, self._filled, self._state.tools(), self._bases, strict=True)
        return [envelope.place(pose, tools, base) for envelope, pose, tools, base in parts]

    @cached_property
    def _zone_parents(self) -> list[Array]:
        """The pose in this camera of the frame that each zone is given in; NaN where it is not known."""
        cell = np.full((4, 4), np.nan) if self._camera_from_cell is None else self._camera_from_cell
        return [
            cell if zone.shape.link is None else self.poses[zone.robot].link_poses[zone.shape.link]
            for zone in self._state.zones
        ]

    @cached_property
    def _occupancy(self) -> Occupancy | Reason:
        """The image against the fixed scene, or why it cannot be set against it."""
        state = self._state
        view = state.scene.views[self.index] if state.scene else None
        if self._frozen:
            return Reason.FROZEN
        if view is None:
            return Reason.NO_SCENE if state.samples is None else Reason.LEARNING
        if view.camera != self.camera:
            return Reason.SCENE_OF_OTHER_CAMERA
        if not any(robot.whole for robot in self._robots):
            return Reason.ROBOT_NOT_WHOLE
        for pose, learnt_base in zip(self.poses, view.bases, strict=True):
            shift = np.linalg.norm(pose.camera_from_base[:3, 3] / self.scale - learnt_base)  # NaN while it is hidden
            if shift > np.fmax(_BASE_MOVED, 3 * np.sqrt(np.trace(pose.base_covariance[:3, :3]))):
                return Reason.SCENE_MOVED
        scatter = [
            max(learnt.get(pose.link_names[link], _UNLEARNT_SCATTER * robot.margin), _RESIDUALS * robot.noise, stray)
            for learnt, pose, robot, stray in zip(view.scatter, self.poses, self._robots, self._strays, strict=True)
            for link in robot.links
        ]
        boxes = [p @ zone.shape.parent_from_unit for zone, p in zip(state.zones, self._zone_parents, strict=True)]
        zones = np.array([np.linalg.inv(box) for box in boxes if np.isfinite(box).all()]).reshape(-1, 4, 4)
        return Occupancy(
            self._cells, self.scale, self._grid, view, self._robots, scatter, zones, state.settings.max_clearance
        )

"""What one robot reports of itself on TF and in joint states. The node and the bag reader both go through here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.clocks import ClockOffset
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.joint_states import JointStates, Mechanism
from dspdh_ros.sensing.names import called, is_own_output, listed, most, prefixes, shared_prefix
from dspdh_ros.sensing.robot_frames import RobotFrames
from dspdh_ros.sensing.timeline import Timeline


class OptionNames(NamedTuple):
    """What the settings are called in messages to the user."""

    topic: str
    prefix: str
    time_offset: str


@dataclass(frozen=True)
class Identity:
    """What the user has said that tells a robot from others. All of it is optional."""

    prefix: str = ""
    """Before its frames, its joints or both; it also picks a topic."""
    base_frame: str = ""
    """Its root link in TF, or another frame that is fixed to that."""
    name: str = ""
    """Its name in a cell, which is looked for in prefixes and topics."""
    others: Sequence[Mechanism] = ()
    """The cell's other robots."""
    own_topic: bool = False
    """The user named a joint states topic for this very robot, and no other topic is read."""
    renamed_root: bool = True
    """Where TF has none of the robot's links, a `base_frame` of any other name is taken for its root link."""


class Source(NamedTuple):
    """Where a robot's joints are found."""

    topic: str
    prefix: str


class RobotState:
    """Finds the robot's joints and frames by their names, and looks them up at an image's stamp.

    The prefix of the joints and that of the frames are found separately. Where several robots fit and nothing tells
    them apart, none is taken. Times of arrival are seconds on any one clock, such as a bag's recording time.
    """

    def __init__(
        self, mechanism: Mechanism, timeline: Timeline, identity: Identity, time_offset: float, options: OptionNames
    ) -> None:
        self.mechanism, self.timeline, self.identity, self._options = mechanism, timeline, identity, options
        self.joint_clock = ClockOffset("the joint states", time_offset, options.time_offset)
        self._tf_clock = ClockOffset("the transforms on /tf", time_offset, options.time_offset)
        self._joint_names: dict[str, set[str]] = defaultdict(set)
        self._tree_size = 0
        self._fitting: list[Source] = []
        self.sources: list[Source] = []
        """The best candidates for the robot's joint states. They are used only if there is exactly one."""
        self._joints: JointStates | None = None
        self._frame_prefixes: list[str] = []
        self._replaced = ""
        """The start of the description's names that the user's prefix replaces, as `fr3_` does `panda_`."""
        self._identify()

    @classmethod
    def without_messages(cls, mechanism: Mechanism, identity: Identity | None = None) -> "RobotState":
        """The state of a robot of which only the description is known."""
        return cls(mechanism, Timeline(0, 0), identity or Identity(), 0.0, OptionNames("", "prefix", ""))

    def note_joints(self, topic: str, names: Iterable[str]) -> None:
        """Learn that a topic carries these joints."""
        if topic not in self._joint_names or not self._joint_names[topic].issuperset(names):
            self._joint_names[topic].update(names)
            self._identify()

    def forget_joints(self, topic: str) -> None:
        """Stop using a topic."""
        self._joint_names.pop(topic, None)
        self._identify()

    def add_joints(self, topic: str, message: Any, arrival: float) -> None:
        """Take in a JointState from any topic."""
        self.note_joints(topic, message.name)
        if self._joints and topic == self.sources[0].topic:
            self._joints.add(message, arrival)

    def positions(self, origin: Origin, arrival: float) -> Array:
        """The joint positions when an image was taken, NaN where there are none."""
        self._refresh()
        if not self._joints:
            return np.full(len(self.mechanism.variables), np.nan)
        return self._joints.at(origin.nanoseconds + self.joint_clock.update(self._joints.series, origin, arrival))

    def camera_from(self, links: Sequence[int], origin: Origin, arrival: float) -> Array:
        """(N, 4, 4): the poses of links in an image's optical frame, NaN where TF does not give them."""
        frames, base = self.frames, self.base_frame
        if len(self._frame_prefixes) != 1 and not self.identity.base_frame:
            return np.full((len(links), 4, 4), np.nan)
        # TF may lack the root link, and have only another link that is fixed to it.
        via_base = base != frames.names[0] and self.timeline.route(origin.frame_id, frames.names[0]) is None
        names = [base if via_base and link == 0 else frames.names[link] for link in links]
        edges = (self.timeline.moving_edge(origin.frame_id, name) for name in names)
        offset = self._tf_clock.update(next(filter(None, edges), None), origin, arrival)
        poses = self.timeline.camera_from(names, origin, offset)
        if via_base:
            poses[np.equal(links, 0)] = poses[np.equal(links, 0)] @ np.linalg.inv(frames.root_from(base))
        return poses

    def root_from_link(self, link: int, origin: Origin, positions: Array | None, arrival: float) -> Array:
        """A link's pose in the root link when an image was taken: from the joint positions, else from TF, else NaN."""
        if positions is not None and np.isfinite(positions[self.mechanism.moves[link]]).all():
            return self.mechanism.forward(np.nan_to_num(positions))[link]
        return self.camera_from([link], Origin(origin.nanoseconds, self.frames.names[0]), arrival)[0]

    @property
    def has_joint_topics(self) -> bool:
        """Whether any joint states have been seen, of this robot or not."""
        return bool(self._joint_names)

    @property
    def base_frame(self) -> str:
        """The TF frame in which calibrations are given: the user's, or else the root link's."""
        return self.identity.base_frame.lstrip("/") or self.frames.names[0]

    @property
    def frames(self) -> RobotFrames:
        """The robot's links in TF."""
        self._refresh()
        return self._frames

    def _refresh(self) -> None:
        if len(self.timeline.frames) + len(self.timeline.parents) != self._tree_size:
            self._identify()

    def _identify(self) -> None:
        """Choose the joint states and the frames again, now that new names have been seen."""
        identity, mechanism = self.identity, self.mechanism
        self._tree_size = len(self.timeline.frames) + len(self.timeline.parents)
        self._replaced = self._replaced_prefix()
        base_prefix = self._base_prefix()
        name = identity.prefix or base_prefix or identity.name
        sources, frames = self._joint_candidates(), self._frame_candidates(name)
        # Where there is a second robot of this kind, the only candidate may well be the other one's.
        has_twin = any(other.variables == mechanism.variables for other in identity.others) or bool(
            name and (len(most(frames, frames)) > 1 or len({s.prefix for s in most(sources, sources)}) > 1)
        )
        chosen = called({s: s.prefix for s in sources}, name) or called({s: s.topic for s in sources}, name)
        if not chosen and (not has_twin or (identity.own_topic and len(sources) == 1)):
            chosen = list(sources)
        chosen = most(chosen, sources)
        for preferred in (
            lambda source: not source.prefix,
            lambda source: source.topic.endswith("/joint_states"),
            lambda source: source.topic == "/joint_states",
        ):
            chosen = list(filter(preferred, chosen)) or chosen
        self._fitting = list(sources)
        if chosen != self.sources:
            self.sources, timeline = chosen, self.timeline
            names = [source.prefix + variable for source in chosen for variable in self._variables]
            self._joints = JointStates(mechanism, names, timeline.keep, timeline.hold) if len(chosen) == 1 else None
        labels = {prefix: prefix for prefix in frames}
        found = called(labels, name)
        if not found and self._joints:
            found = called(labels, chosen[0].prefix) or [p for p in frames if called({0: chosen[0].topic}, p)]
        found = most(found or ([] if has_twin else frames), frames)
        self._frame_prefixes = [""] if "" in found else found
        self._frames = self._named_frames(base_prefix, bool(frames))

    @property
    def _variables(self) -> list[str]:
        return [name.removeprefix(self._replaced) for name in self.mechanism.variables]

    @property
    def _links(self) -> list[str]:
        return [name.removeprefix(self._replaced) for name in self.mechanism.links]

    def _other_makes(self) -> list[str]:
        """The prefixes under which most of the robot's joints occur, in place of the one that its description has."""
        variables, seen = self.mechanism.variables, {name for names in self._joint_names.values() for name in names}
        own = shared_prefix(variables)
        counts = prefixes(seen, [name.removeprefix(own) for name in variables])
        return sorted(p for p, count in counts.items() if p and not p.endswith(own) and 2 * count > len(variables))

    def _replaced_prefix(self) -> str:
        """Like names do not prove a like robot, so only the user's prefix can replace the description's."""
        is_asked = called({prefix: prefix for prefix in self._other_makes()}, self.identity.prefix)
        return shared_prefix(self.mechanism.variables) if is_asked else ""

    def _base_prefix(self) -> str | None:
        """What `base_frame` has before the name of one of the robot's fixed links. None if it is no such link."""
        base, links, timeline = self.identity.base_frame.lstrip("/"), self._links, self.timeline
        if base.endswith(links[0]):
            prefix, robots = base.removesuffix(links[0]), self._frame_candidates(self.identity.prefix)
            # A vehicle's `base_link` is not that of the arm which hangs from it.
            carries_one = any(other != prefix and base in timeline.ancestry(other + links[0]) for other in robots)
            return None if carries_one and robots.get(prefix, 0) <= 2 else prefix
        fixed = [link for link, joints in zip(links, self.mechanism.moves, strict=True) if not joints.any()]
        return next((prefix for prefix in prefixes([base], fixed) if prefix + links[0] in timeline.frames), None)

    def _named_frames(self, base_prefix: str | None, tf_has_robots: bool) -> RobotFrames:
        identity, links, base = self.identity, self._links, self.identity.base_frame.lstrip("/")
        if len(self._frame_prefixes) == 1:
            prefix = self._frame_prefixes[0]
        else:
            prefix = self.sources[0].prefix if self._replaced and self.sources else identity.prefix.lstrip("/")
        frames = RobotFrames(self.mechanism, self.timeline, [prefix + link for link in links])
        is_renamed = base and identity.renamed_root and not tf_has_robots and frames.link(base) is None
        if is_renamed or (base_prefix is not None and base == base_prefix + links[0]):
            return frames._replace(names=[base, *frames.names[1:]])
        return frames

    def _joint_candidates(self) -> dict[Source, int]:
        """With the number of joints that each has. A prefix must fit most of them, or `finger_` would fit `joint1`."""
        wanted = self._variables
        foreign = {name for other in self.identity.others for name in other.variables} - set(wanted)
        return {
            Source(topic, prefix): count
            for topic, names in sorted(self._joint_names.items())
            for prefix, count in sorted(prefixes(names - foreign, wanted).items())
            if 2 * count > len(wanted) or prefix in ("", self.identity.prefix)
        }

    def _frame_candidates(self, name: str) -> dict[str, int]:
        """With the number of links under each prefix. The root alone is weak evidence, as `camera_base` shows."""
        links, timeline = self._links, self.timeline
        foreign = {link for other in self.identity.others for link in other.links} - set(links)
        own = {frame for frame in timeline.frames if is_own_output(frame, timeline.frames)}
        frames = {frame for frame in timeline.frames - foreign if own.isdisjoint(timeline.ancestry(frame))}
        of_joints = {source.prefix for source in self._joint_candidates()}
        return {
            prefix: count
            for prefix, count in sorted(prefixes(frames, links).items())
            if prefix + links[0] in frames
            and (count > 2 or prefix[-1:] in ("", "/") or prefix in of_joints or called({0: prefix}, name))
        }

    @property
    def remarks(self) -> dict[str, str]:
        """Faults of the joint states and TF that are being worked around, by a fixed key."""
        joints = self._joints
        degrees = "the joint states are in degrees and are converted: ROS expects radians"
        remarks = {
            "joint_clock": self.joint_clock.remark or self.joint_clock.doubt,
            "tf_clock": self._tf_clock.remark or self._tf_clock.doubt,
            "joint_unit": joints and (joints.impossible or degrees * joints.in_degrees),
        }
        return {key: text for key, text in remarks.items() if text}

    @property
    def why_no_joints(self) -> str:
        """The cause, for when `positions` gives none."""
        options = self._options
        if not self._joint_names:
            return "there are no joint states"
        if not self._fitting:
            seen = "; ".join(f"{topic} has {listed(names, 12)}" for topic, names in sorted(self._joint_names.items()))
            if not any(self._joint_names.values()):
                return f"the joint states on {listed(self._joint_names)} name no joints"
            cause = f"the joint states do not name the model's joints ({listed(self.mechanism.variables, 12)}): {seen}"
            if makes := self._other_makes():
                cause += (
                    f". They have {makes[0]} in place of {shared_prefix(self.mechanism.variables)}: give that robot's "
                    f"own URDF as the model or, if it has the same shape and joint limits, set {options.prefix} to "
                    f"{makes[0]}"
                )
            return cause
        if not self._joints:
            places = (s.topic + f" with the prefix {s.prefix}" * bool(s.prefix) for s in self.sources or self._fitting)
            return (
                f"it is not clear which joint states are this robot's; choose with {options.topic} or "
                f"{options.prefix}: {listed(places)}"
            )
        topic = self.sources[0].topic
        if not self._joints.series:
            return self._joints.impossible or f"the joint states on {topic} hold no positions at the images' times"
        return self.joint_clock.doubt or f"the joint states on {topic} have a gap or have ended at the images' stamps"

    @property
    def wrong_name(self) -> str:
        """Says which of the user's `base_frame` and `prefix` matches nothing that has been seen, if either does."""
        self._refresh()
        identity, frames = self.identity, self.timeline.frames
        if identity.base_frame and (fault := self._why_no_base()):
            return f"base_frame {identity.base_frame} {fault}"
        labels = [*self._frame_prefixes, *(label for source in self._fitting for label in source)]
        if identity.prefix and not called(dict(enumerate(labels)), identity.prefix):
            joints = {name for names in self._joint_names.values() for name in names}
            return (
                f"{self._options.prefix} {identity.prefix} matches no frame and no joint of this robot; the frames "
                f"are {listed(frames)}; the joints are {listed(joints)}"
            )
        return ""

    def _why_no_base(self) -> str:
        frames, base, known = self.frames, self.base_frame, self.timeline.frames
        if frames.carrier(base) is not None:
            return f"moves with the robot's joints: choose one that is fixed to {frames.names[0]}"
        if base not in known and base not in (self.identity.prefix + link for link in self._links):
            return f"is not in TF; its frames are {listed(known)}"
        if len(self._frame_prefixes) > 1 and base != frames.names[0]:
            return (
                f"does not tell TF's robots apart; choose with {self._options.prefix}: {listed(self._frame_prefixes)}"
            )
        if np.isnan(frames.root_from(base)).any():
            return f"is not joined to the robot's root link {frames.names[0]} in TF; its frames are {listed(known)}"
        return ""

    def why_not_joined(self, origin: Origin) -> str:
        """Says why the TF tree does not join an image's frame to the robot's base. Empty if it does."""
        if wrong := self.wrong_name:
            return wrong
        frames, base = self.timeline.frames, self.base_frame
        if len(self._frame_prefixes) > 1 and not self.identity.base_frame:
            return f"TF has several such robots; choose with {self._options.prefix}: {listed(self._frame_prefixes)}"
        if base not in frames or not (self._frame_prefixes or self.identity.base_frame):
            return f"the robot's root link {base} is not in TF; its frames are {listed(frames)}"
        if self.timeline.route(origin.frame_id, base) is None:
            camera = origin.frame_id or "(which has no name)"
            return f"TF does not join the image's frame {camera} to {base}; its frames are {listed(frames)}"
        return ""

    def why_no_camera_pose(self, origin: Origin) -> str:
        """The cause, for when `camera_from` does not give the base."""
        late = f"TF has no transform from {origin.frame_id} to {self.base_frame} at the images' stamps"
        return self.why_not_joined(origin) or self._tf_clock.doubt or late

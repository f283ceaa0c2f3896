"""Every setting's default, range and description. The node's parameters and the CLI's options come from here."""

import math
from dataclasses import Field, dataclass, field, fields
from typing import Any

from dspdh_ros.errors import DspdhError

NEAREST, FARTHEST = 0.6, 4.5
"""Metres from the camera between which a robot is looked for."""
MAX_FORECAST = 1.0
"""The most seconds by which a forecast may lie from the newest image."""
ROOM = 50.0
"""The largest plausible coordinate, in metres. A larger one was probably typed in millimetres."""
DEVICES = ("auto", "cpu", "cuda", "tensorrt")
ARCHITECTURES = ("compact", "dspdh-hrnet32", "spdh-hrnet32")
PROTOCOLS = ("moving", "person", "partial", "simba", "stills", "hard", "anywhere", "empty")
SIMULATED_CAMERAS = (
    "kinect2",
    "kinect2_qhd",
    "kinect2_hd",
    "kinect1",
    "kinect1_qvga",
    "realsense",
    "realsense_aligned",
    "realsense_matched",
    "zed",
)


def setting(default: Any, help: str, choices: tuple[str, ...] = (), limits: tuple[float, ...] = ()) -> Any:
    """A field of a settings group. Its type is that of its default."""
    return field(default=default, metadata={"help": help, "choices": choices, "limits": limits})


@dataclass(frozen=True)
class Group:
    """Settings that are checked, and brought to their types, when they are made."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            given, kind = getattr(self, entry.name), type(entry.default)
            choices, limits = entry.metadata["choices"], entry.metadata["limits"]
            try:
                value = _convert(given, kind)
                valid = (not choices or value in choices) and (not limits or limits[0] <= value <= limits[1])
            except (TypeError, ValueError, OverflowError):
                valid = False
            if not valid:
                raise DspdhError(f"{entry.name} must be {allowed(entry)}, not {given!r}")
            object.__setattr__(self, entry.name, value)


_WORDS = {str: "text", bool: "true or false", int: "a whole number", float: "a number", tuple: "a list of numbers"}


def allowed(entry: Field[Any]) -> str:
    """A setting's type and range, in words."""
    choices, limits = entry.metadata["choices"], entry.metadata["limits"]
    kind = f"one of {', '.join(choices)}" if choices else _WORDS[type(entry.default)]
    return kind + (f" from {limits[0]:g} to {limits[1]:g}" if limits else "")


def _convert(value: Any, kind: type) -> Any:
    if kind is str:
        if value is None:
            return ""
        return str(value).lower() if isinstance(value, bool) else str(value)
    if kind is tuple:
        return () if value is None else tuple(float(number) for number in value)
    if isinstance(value, bool) != (kind is bool) or kind(value) != value:
        raise TypeError
    return kind(value)


@dataclass(frozen=True)
class Settings(Group):
    """The settings of the estimator."""

    model: str = setting("baxter", "A shipped model's name, a model folder, or a URDF, xacro or robot file.")
    device: str = setting("auto", "What runs the network.", choices=DEVICES)
    cpu_precision: str = setting(
        "auto", "Of the network on a CPU; auto takes int8 if the model and the processor suit it.", ("auto", "fp32")
    )
    threads: int = setting(0, "CPU threads for the network; 0 takes up to four.", limits=(0, 256))
    keypoints_only: bool = setting(False, "Give the network's own keypoints: no fit and no tracking.")
    min_confidence: float = setting(0.4, "With keypoints only, the peak height that a joint needs.", limits=(0.1, 1))
    workspace: tuple[float, ...] = setting(
        (), "A box that holds the base of the robot to follow: x, y, z from, then to; metres, optical frame."
    )
    calibration: str = setting("", "A file from `dspdh calibrate` or easy_handeye, which supplies the camera's pose.")
    encoders: bool = setting(False, "Use the joint states as measurements. Otherwise the pose is independent of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoders and self.keypoints_only:
            raise DspdhError("encoders need the fit: turn keypoints_only off")
        box = self.workspace
        if box and not (len(box) == 6 and all(-math.inf < a < b for a, b in zip(box, box[3:], strict=False))):
            raise DspdhError(f"workspace must be x, y, z of the low corner and then of the high one, not {list(box)}")
        if box and max(*box[:3], *(-high for high in box[3:])) > ROOM:
            raise DspdhError(f"workspace must be in metres, and {list(box)} lies far beyond any camera's range")


@dataclass(frozen=True)
class CellSettings(Group):
    """Which cameras and robots there are."""

    cell: str = setting("", "A YAML file that lists several cameras or robots.")


@dataclass(frozen=True)
class StreamSettings(Group):
    """What a camera's messages do not say of themselves."""

    rectified: str = setting(
        "auto",
        "Whether the driver has removed the lens distortion; auto goes by topic and frame.",
        ("auto", "true", "false"),
    )
    frame_axes: str = setting(
        "auto",
        "The axes of the image's frame; auto takes Gazebo's scoped names as x-forward.",
        ("auto", "optical", "x_forward"),
    )
    depth_unit: float = setting(0.001, "Metres per count of an integer depth image.", limits=(1e-6, 0.1))


@dataclass(frozen=True)
class SafetySettings(Group):
    """The settings of the self-filter and the clearance."""

    margin: float = setting(0.04, "Metres around the robot's surface that count as the robot.", limits=(0.005, 0.5))
    attachments: str = setting("", "A YAML file of shapes, such as tools, that are fixed to links.")
    ignore_zones: str = setting("", "A YAML file of zones, such as trays and conveyors, that the clearance ignores.")
    scene: str = setting("", "The file that holds the learnt fixed scene.")
    max_clearance: float = setting(1.0, "Metres beyond which the space counts as clear.", limits=(0.1, 3))


@dataclass(frozen=True)
class ViewSettings(Group):
    """The settings of the live 3D page."""

    view: bool = setting(False, "Serve a live 3D page for a browser.")
    view_host: str = setting("127.0.0.1", "The address it listens on. The page has no password, so choose with care.")
    view_port: int = setting(8080, "Its port, or the next free one after it; 0 takes any.", limits=(0, 64000))


@dataclass(frozen=True)
class NodeSettings(Group):
    """The settings that only the node has."""

    depth_topic: str = setting(
        "depth", "The depth image: raw, ending in /compressedDepth, /zstd or /compressed, or an organised PointCloud2."
    )
    info_topic: str = setting("camera_info", "The image's camera_info. Empty takes the one beside the image.")
    joint_states_topic: str = setting(
        "joint_states", "The robot's encoders, to check, to calibrate with and to use; empty for none."
    )
    base_frame: str = setting(
        "", "The robot's root link in TF, or a frame fixed to it. If set, TF supplies the camera's pose."
    )
    prefix: str = setting(
        "",
        "What the robot's TF frames or joints have before their names; needed only if there are several such robots.",
    )
    time_offset: float = setting(
        0.0, "Seconds added to an image's stamp to look up TF and joint states.", limits=(-1e10, 1e10)
    )
    predict_ahead: float = setting(
        0.0, "Seconds by which the published pose and its stamp lie ahead of the image.", limits=(0, MAX_FORECAST / 2)
    )
    publish_calibration: bool = setting(False, "Publish the calibration, from the file or the service, on /tf_static.")
    tf_prefix: str = setting("", "Goes before each published frame; empty takes the node's full name.")
    upright_frame: bool = setting(
        False, "Also publish `upright`, the camera with x forward and z up, as RViz's fixed frame."
    )
    robot_model: bool = setting(False, "Also publish a URDF and a frame for every link, for RViz's RobotModel.")
    stale_after: float = setting(
        0.35, "Seconds without a good frame after which the outputs are cleared.", limits=(0.05, 60)
    )
    gather_seconds: float = setting(3.0, "How long the calibrate and learn_scene services watch.", limits=(0.2, 120))
    output_folder: str = setting("~/.ros/dspdh", "Where those services save their files.")
    autostart: bool = setting(True, "Configure and activate without waiting for a lifecycle manager.")

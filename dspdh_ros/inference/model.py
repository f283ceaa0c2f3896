"""The model folder: everything that the estimator needs to know of one robot."""

import json
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dspdh_ros import resources
from dspdh_ros.errors import DspdhError, ModelError
from dspdh_ros.inference.heatmaps import DECODERS, Layout
from dspdh_ros.robot.description import Keypoint, Robot
from dspdh_ros.robot.kinematics import Joint, Kinematics
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.sensing.camera import Camera

FORMAT = 1
MANIFEST, GRAPH, WEIGHTS = "manifest.json", "network.onnx", "weights.safetensors"
INT8_GRAPH = "network.int8.onnx.gz"
_KINEMATICS, _SURFACE, _LICENCE = "kinematics.json", "surface.safetensors", "ROBOT_LICENSE"


@dataclass(frozen=True)
class Model:
    """An opened model folder."""

    folder: Path
    robot: Robot
    architecture: str
    layout: Layout
    history: list[str]
    """How the weights came about, oldest step first."""

    @property
    def has_int8(self) -> bool:
        """Whether there is a quantised graph for CPUs."""
        return (self.folder / INT8_GRAPH).exists()

    @classmethod
    def load(cls, source: str | Path) -> "Model":
        """Open a shipped model by its name, or any model by its folder."""
        shipped = resources.shipped("models", "*")
        folder = shipped.get(source) if isinstance(source, str) else None
        folder = folder or Path(source).expanduser()
        if not (folder / MANIFEST).is_file():
            raise ModelError(
                f"{source} is neither a folder with a {MANIFEST} nor one of the models {', '.join(shipped)}"
            )
        try:
            return cls._read(folder)
        except ModelError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError, DspdhError) as error:
            raise ModelError(f"the model in {folder} is damaged ({error!r}): copy or export it again") from error

    @classmethod
    def _read(cls, folder: Path) -> "Model":
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise ModelError(
                f"the model in {folder} has format {manifest['format']}, and this release reads up to "
                f"{FORMAT}: upgrade dspdh_ros"
            )
        for name in {GRAPH, _SURFACE, *manifest["sha256"]}:
            if _digest(folder / name) != manifest["sha256"][name]:
                raise ModelError(f"{folder / name} is damaged (wrong checksum): copy or export the model again")
        surface = Mesh(**load_file(folder / _SURFACE))
        robot = Robot(
            manifest["robot"],
            Kinematics([Joint(**joint) for joint in json.loads((folder / _KINEMATICS).read_bytes())]),
            surface._replace(faces=surface.faces.astype(np.int32)),
            tuple(Keypoint(**{**entry, "offset": tuple(entry["offset"])}) for entry in manifest["keypoints"]),
            tuple((a, b) for a, b in manifest["bones"]),
            tuple(manifest["camera_distance"]),
            tuple(manifest["optional_links"]),
            (folder / _LICENCE).read_text("utf-8") if (folder / _LICENCE).exists() else "",
        )
        layout = Layout(**{**manifest["layout"], "camera": Camera(**manifest["layout"]["camera"])})
        if layout.decoder not in DECODERS or len(robot.surface.face_start) != len(robot.kinematics.links) + 1:
            raise ValueError("its files do not belong together")
        _ = robot.keypoint_links, robot.bone_ends  # unknown names fail here, not on the first frame
        return cls(folder, robot, manifest["architecture"], layout, manifest["history"])

    def write(self) -> None:
        """Complete a folder that already holds the graph and the weights."""
        robot, folder = self.robot, self.folder
        faces = robot.surface.faces.astype(np.min_scalar_type(robot.surface.faces.max()))
        (folder / _SURFACE).write_bytes(save({**robot.surface._asdict(), "faces": faces}))
        joints = ",\n".join(json.dumps(asdict(joint)) for joint in robot.kinematics.joints)
        (folder / _KINEMATICS).write_text(f"[\n{joints}\n]\n")
        if robot.licence:
            (folder / _LICENCE).write_text(robot.licence, "utf-8")
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "robot": robot.name,
            "architecture": self.architecture,
            "layout": asdict(self.layout),
            "keypoints": [asdict(keypoint) for keypoint in robot.keypoints],
            "bones": robot.bones,
            "camera_distance": robot.camera_distance,
            "optional_links": robot.optional_links,
            "history": self.history,
            "sha256": {
                name: _digest(folder / name) for name in (GRAPH, WEIGHTS, _SURFACE, *[INT8_GRAPH] * self.has_int8)
            },
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _digest(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()

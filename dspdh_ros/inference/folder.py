"""The model folder: a trained network and, unless that is the general one, the robot that it was trained for."""

import json
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from dspdh_ros import resources
from dspdh_ros.errors import ModelError
from dspdh_ros.inference.heatmaps import DECODERS, Layout
from dspdh_ros.robot.arm import ARM_POINTS
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.stored import DAMAGE, SURFACE, read_robot, write_robot
from dspdh_ros.sensing.camera import Camera

FORMAT = 2
"""Format 2 may have no robot. A folder with one is still written as format 1, which older releases read."""
MANIFEST, GRAPH, WEIGHTS = "manifest.json", "network.onnx", "weights.safetensors"
INT8_GRAPH, ERROR_MODEL = "network.int8.onnx.gz", "error_model.json"
GENERAL = "arm"
"""The name of the network that finds the five arm points of any serial arm."""


@dataclass(frozen=True)
class ModelFolder:
    """An opened model folder."""

    folder: Path
    robot: Robot | None
    """None for the general network."""
    architecture: str
    layout: Layout
    history: list[str]
    """A sentence for each step of the training, oldest first."""

    @property
    def has_int8(self) -> bool:
        """Whether there is a quantised graph for CPUs."""
        return (self.folder / INT8_GRAPH).exists()

    @property
    def channel_count(self) -> int:
        """How many heatmaps of each kind the network gives."""
        return len(self.robot.keypoints if self.robot else ARM_POINTS)

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The shapes of the graph's input and outputs, for a whole image of the model camera."""
        layout, camera = self.layout, self.layout.camera
        rows, columns = camera.height // layout.stride, camera.width // layout.stride
        return {
            "xyz": [1, 3, camera.height, camera.width],
            "uv": [1, self.channel_count, rows, columns],
            "uz": [1, self.channel_count, layout.z_bins, columns],
        }

    def write(self) -> None:
        """Write the robot's files and the manifest into a folder that already holds the graph and the weights."""
        files = [GRAPH, WEIGHTS]
        if self.robot:
            files.append(SURFACE)
        if self.has_int8:
            files.append(INT8_GRAPH)
        manifest: dict[str, Any] = {
            "format": 1 if self.robot else 2,
            **(write_robot(self.robot, self.folder) if self.robot else {"robot": None, "arm_points": ARM_POINTS}),
            "architecture": self.architecture,
            "layout": asdict(self.layout),
            "history": self.history,
            "sha256": {name: _digest(self.folder / name) for name in files},
        }
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def find_folder(source: str | Path) -> Path:
    """The folder of a shipped model's name. Anything else is taken as a path."""
    shipped = resources.shipped("models", "*")
    return shipped[source] if isinstance(source, str) and source in shipped else Path(source).expanduser()


def open_folder(source: str | Path) -> ModelFolder:
    """Open a shipped model by its name, or any model by its folder."""
    folder = find_folder(source)
    if not (folder / MANIFEST).is_file():
        names = ", ".join(resources.shipped("models", "*"))
        raise ModelError(f"{source} is neither a folder with a {MANIFEST} nor one of the models {names}")
    try:
        return _read(folder)
    except ModelError:
        raise
    except DAMAGE as error:
        raise ModelError(f"the model in {folder} is damaged ({error!r}): copy or export it again") from error


def _read(folder: Path) -> ModelFolder:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise ModelError(
            f"the model in {folder} has format {manifest['format']}, and this release reads up to "
            f"{FORMAT}: upgrade dspdh_ros"
        )
    has_robot = manifest["robot"] is not None
    required = [GRAPH, SURFACE] if has_robot else [GRAPH]
    for name in {*required, *manifest["sha256"]}:
        if _digest(folder / name) != manifest["sha256"][name]:
            raise ModelError(f"{folder / name} is damaged (wrong checksum): copy or export the model again")
    layout = Layout(**{**manifest["layout"], "camera": Camera(**manifest["layout"]["camera"])})
    if layout.decoder not in DECODERS:
        raise ValueError(f"unknown decoder {layout.decoder}")
    robot = read_robot(folder, manifest) if has_robot else None
    return ModelFolder(folder, robot, manifest["architecture"], layout, manifest["history"])


def _digest(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()

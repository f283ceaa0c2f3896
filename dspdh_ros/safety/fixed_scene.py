"""What the cameras see when nothing but the robots moves, and the file that keeps it."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dspdh_ros.atomic import atomic_path
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.safety.grid import coarse_grid, grown
from dspdh_ros.sensing.camera import Camera

FORMAT = 2
FAR = np.float32(1000)
"""The depth of a cell that shows nothing."""
_IMAGES: dict[str, type] = {"near": np.float32, "far": np.float32, "reliable": np.bool_, "close": np.bool_}
_SURELY_IN_VIEW = 0.72
"""The size of an ellipse, as a share of the image, that every sensor's view holds."""


@dataclass(frozen=True, eq=False)
class SceneView:
    """One camera's part of the scene. The images are on its coarse grid, in metres as the camera reads them."""

    camera: Camera
    near: Array
    """A reading before this depth is new.

    It is negative where a robot always hid the scene: what lies before its absolute value is new, and of the rest
    nothing is known.
    """
    far: Array
    """A reading beyond this depth shows that a part of the scene has gone."""
    reliable: Array
    """The cells that steadily had a reading."""
    close: Array
    """The cells that show something standing near a robot."""
    bases: Array
    """(R, 3): where each robot's base was, in the optical frame."""
    scatter: tuple[dict[str, float], ...]
    """For each robot and body, how far from its surface its own readings reached, in metres."""

    @cached_property
    def border(self) -> Array:
        """The cells at the edge of the view, as a mask.

        Stereo cameras never read a band at one side, some others the corners, and a lens may be partly covered. So the
        view is the convex hull of the readings. If that is small or has wide gaps, the background is out of range, and
        the view goes on above the hull. It never goes on beside or below it, where the floor would have shown.
        """
        view = np.zeros(self.near.shape, np.uint8)
        read = self.near < FAR / 2
        if read.any():
            cv2.fillConvexPoly(view, cv2.convexHull(cv2.findNonZero(read.view(np.uint8))), (1,))
        down, across = np.linspace(-1, 1, len(view)), np.linspace(-1, 1, len(view.T))
        if not view[np.hypot(down[:, None], across) < _SURELY_IN_VIEW].all() or read.sum() < 0.85 * view.sum():
            view = np.maximum.accumulate(view[::-1])[::-1]
        return np.asarray((view > 0) & grown(np.pad(view == 0, 1, constant_values=True), 1)[1:-1, 1:-1])

    @cached_property
    def close_points(self) -> Array:
        """(N, 3) in the optical frame: the front of what stands near the robots."""
        return coarse_grid(self.camera).points(self.near, self.close)


@dataclass(frozen=True, eq=False)
class FixedScene:
    """Valid for the cameras and the robots' bases where they were."""

    views: tuple[SceneView | None, ...]
    """By camera; None for one that saw too little to learn."""
    tools: tuple[dict[str, Array], ...]
    """For each robot and flange, the profile of what rode on it. See `solid.profile_of`."""

    @classmethod
    def load(cls, path: str | Path) -> "FixedScene":
        """Read a file that `save` wrote, in this release or an earlier one."""
        try:
            with safe_open(Path(path).expanduser(), "np") as file:
                header = file.metadata()
                if int(header["format"]) > FORMAT:
                    raise DspdhError(f"the scene {path} is from a newer release: upgrade dspdh_ros")
                return (_format_1 if int(header["format"]) == 1 else _format_2)(header, file.get_tensor)
        except (OSError, SafetensorError, LookupError, TypeError, ValueError, cv2.error) as error:
            raise DspdhError(f"cannot read the scene {path} ({error}): learn it again") from error

    def save(self, path: str | Path) -> None:
        """Write a safetensors file."""
        views = [view and {"camera": asdict(view.camera), "scatter": view.scatter} for view in self.views]
        tools = [list(profiles) for profiles in self.tools]
        header = {"format": str(FORMAT), "views": json.dumps(views, default=float), "tools": json.dumps(tools)}
        tensors = {
            f"view{index}.{name}": np.ascontiguousarray(getattr(view, name))
            for index, view in enumerate(self.views)
            for name in (*_IMAGES, "bases")
            if view
        }
        for index, profiles in enumerate(self.tools):
            tensors |= {f"tool{index}.{link}": profile for link, profile in profiles.items()}
        with atomic_path(Path(path).expanduser()) as draft:
            draft.write_bytes(save(tensors, header))


def _format_2(header: dict[str, str], tensor: Callable[[str], Array]) -> FixedScene:
    tools = tuple(
        {link: tensor(f"tool{index}.{link}") for link in links}
        for index, links in enumerate(json.loads(header["tools"]))
    )

    def view(index: int, camera: Camera, scatter: list[dict[str, float]]) -> SceneView:
        shape = coarse_grid(camera).shape
        images: list[Array] = [tensor(f"view{index}.{name}").astype(kind) for name, kind in _IMAGES.items()]
        near, far, reliable, close = (image.reshape(shape) for image in images)
        bases = tensor(f"view{index}.bases").reshape(len(tools), 3)
        return SceneView(camera, near, far, reliable, close, bases, tuple(scatter))

    views = enumerate(json.loads(header["views"]))
    return FixedScene(tuple(v and view(index, Camera(**v["camera"]), v["scatter"]) for index, v in views), tools)


def _format_1(header: dict[str, str], tensor: Callable[[str], Array]) -> FixedScene:
    """It held one image: `near`, from the nearest reading of each pixel. The rest is inferred from that."""
    camera = Camera(**json.loads(header["camera"]))
    near = coarse_grid(camera).sample(tensor("depth").astype(np.float32).reshape(camera.height, camera.width))
    depth = np.where(near > 0, near, FAR)
    farthest, nearest = grown(depth, 3), -grown(-depth, 3)
    reliable = (farthest < FAR / 2) & (farthest - nearest < 0.15 * nearest)  # readings come and go at depth edges
    far = farthest + 0.05 + 0.05 * farthest**2  # the noise was not kept, so this allows for a coarse stereo camera
    bases = tensor("base").reshape(1, 3)
    return FixedScene((SceneView(camera, near, far, reliable, np.zeros_like(reliable), bases, ({},)),), ({},))

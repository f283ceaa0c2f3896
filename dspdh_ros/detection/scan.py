"""The views in which the network looks for a robot: at every distance, in every part of the image, at any roll."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from dspdh_ros.detection.view import View
from dspdh_ros.geometry import Array, rigid
from dspdh_ros.inference.model import Model
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import FARTHEST, NEAREST

UP = np.array([0.0, -1.0, 0.0])
"""In an upright camera's optical frame."""
_ROLLS = [rigid((0, 0, turns * np.pi / 2))[:3, :3].round() for turns in range(4)]
_LIKELIEST_TURNS = (0, 2, 1, 3)
"""Quarter turns are enough: a network still finds a robot that leans by 45°, and a second look stands it upright."""
_OVERLAP = 0.75
"""Views are spaced by this share of what one of them covers, across the image and in depth."""
_BEST_DISTANCE = 0.4
"""Where in its trained range a network does best, as a share of that range."""


class Scan:
    """Chooses the views of one model. Distances are true metres, before the model's scale."""

    def __init__(self, model: Model) -> None:
        self.scale, camera = model.scale, model.layout.camera
        self._near, self._far = (metres / model.scale for metres in model.trained_distance)
        self._best, self._step = (
            self._near + _BEST_DISTANCE * (self._far - self._near),
            _OVERLAP * (self._far - self._near),
        )
        self._field = (camera.width / camera.fx + camera.height / camera.fy) / 2

    def is_in_range(self, distance: float) -> bool:
        """Whether the network was trained on robots this far away."""
        return self._near <= distance <= self._far

    def turned(self, quarter_turns: int = 0) -> View:
        """The camera's own view."""
        return View(_ROLLS[quarter_turns], scale=self.scale)

    def focused(self, points: Array, up: Array) -> View:
        """The best view of a robot with these keypoints, whose base's z axis is `up`."""
        middle = (points.min(0) + points.max(0)) / 2
        middle[2] = max(middle[2], 0.1)
        return View.towards(middle, up + 1e-3 * UP, self._best * self.scale, self.scale)

    def rounds(self, image: DepthImage) -> Iterator[list[Callable[[], View]]]:
        """Every view to look in, in a list for each distance and the likeliest first. Calling one makes it."""
        distances, reach = [self._best], self._far
        while reach < FARTHEST:
            distances, reach = [*distances, distances[-1] + self._step], reach + self._step
        for distance in distances + [(NEAREST + self._near) / 2] * (self._near > 1.5 * NEAREST):
            ahead = partial(self._aimed, np.array([0, 0, distance])) if distance != self._best else self.turned
            aims = [ahead, *(partial(self._aimed, place) for place in self._off_centre(image, distance))]
            yield [partial(aim, turns) for turns in _LIKELIEST_TURNS for aim in aims]

    def interleaved(self, image: DepthImage) -> list[Callable[[], View]]:
        """The same views, with one for each distance in turn."""
        return list(filter(None, chain.from_iterable(zip_longest(*self.rounds(image)))))

    def _aimed(self, place: Array, quarter_turns: int) -> View:
        return self.focused(place[None], _ROLLS[quarter_turns] @ UP)

    def _off_centre(self, image: DepthImage, distance: float) -> list[Array]:
        """The middles of the views that cover the rest of the image at one distance, where it has readings there."""
        low, high = np.reshape(image.lens.field, (2, 2))
        spacing = _OVERLAP * self._field * self._best / distance
        counts = np.ceil((high - low) / spacing - 0.5).clip(1).astype(int)
        across, down = (np.linspace(a, b, 2 * n + 1)[1::2] for a, b, n in zip(low, high, counts, strict=True))
        stride, (fx, fy, cx, cy) = image.pixels.shape[1] // 64 + 1, image.lens.pinhole
        rows, columns = np.nonzero(abs(image.pixels[::stride, ::stride] * image.unit - distance) < 0.7 * self._step)
        seen = np.column_stack([(columns * stride - cx) / fx, (rows * stride - cy) / fy])
        rays = [(x, y) for x in across for y in down if np.hypot(x, y) > spacing / 4]
        rays = [ray for ray in rays if (abs(seen - ray) < spacing / 2).all(1).any()]
        return [np.array([x, y, 1]) * distance / np.sqrt(x * x + y * y + 1) for x, y in rays]

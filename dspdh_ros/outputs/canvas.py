"""A depth image as a picture, and the means to draw on it through the camera's lens."""

import textwrap
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.outputs.captions import TEXT, Caption, Colour
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import MAX_SIDE, Camera
from dspdh_ros.sensing.image import NO_READING, DepthImage

_WIDEST, _NARROWEST = 960, 480
"""Pixels. A wider image is thinned, and a narrower one is enlarged to leave room for text."""
_NEAR, _FAR = 0.6, 6.0
"""Metres at which the picture is brightest and darkest. The scale between them is logarithmic."""
_EDGE = 0.05
"""The step in metres between neighbouring pixels of a robot's surface that is drawn as an edge."""
_LINE_PIECES = 8
"""A line in space is drawn in this many pieces, so that it bends with the lens."""
_FONT, _SUBPIXEL_BITS = cv2.FONT_HERSHEY_SIMPLEX, 4

_NEARNESS = np.interp(np.log(np.arange(1, 2**16 + 1) / 1000), np.log([_NEAR, _FAR]), [255, 45]).astype(np.uint8)
_NEARNESS[[0, NO_READING]] = 0
_GREYS = (np.linspace(0, 1, 256)[:, None, None] ** (1.25, 1.17, 1.02) * (215, 222, 232)).astype(np.uint8)


class Canvas:
    """`picture` is RGB. Points are in metres, in the camera's optical frame; those with NaN are left out."""

    def __init__(self, depth: Array, camera: Camera) -> None:
        image, step, zoom = DepthImage.of(depth, camera), -(-camera.width // _WIDEST), -(-_NARROWEST // camera.width)
        zoom = max(min(zoom, _WIDEST // camera.height), 1)
        nearness = _NEARNESS.take(image.pixels[::step, ::step])
        # A shadow beside whatever is nearer shows the steps in depth, against which an outline is judged.
        shadow = cv2.subtract(cv2.dilate(nearness, np.ones((3, 3), np.uint8)), nearness)
        shaded = cv2.addWeighted(nearness, 1, np.minimum(shadow, np.uint8(10)), -5, 0)
        self.picture: Array = cv2.applyColorMap(shaded, _GREYS)
        if zoom > 1:
            self.picture = cv2.resize(self.picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
        self._camera, self._field = camera, np.reshape(image.lens.field, (2, 2))
        self._scale, self._shift = zoom / step, (zoom - 1) / 2
        self._size = max(self.picture.shape[1] / 640, 1)
        """Of text and marks."""

    def _pixels(self, points: Array) -> Array:
        return self._camera.project(points.reshape(-1, 3)) * self._scale + self._shift

    def _fixed_point(self, points: Array) -> tuple[Array, Array]:
        """Pixels (..., 2) as OpenCV's drawing takes them, and which of them can be drawn."""
        pixels = self._pixels(points).reshape(*points.shape[:-1], 2)
        drawable = np.asarray((abs(pixels) < 1e4).all(-1))
        return (np.where(drawable[..., None], pixels, 0) * 2**_SUBPIXEL_BITS).astype(np.int32), drawable

    def lines(self, segments: Array, colour: Colour, width: int = 1) -> None:
        """Line segments (N, 2, 3)."""
        shares = np.linspace(0, 1, _LINE_PIECES + 1 if self._camera.distortion else 2)[:, None]
        pixels, drawable = self._fixed_point(segments[:, :1] * (1 - shares) + segments[:, 1:] * shares)
        pieces = np.stack([pixels[:, :-1], pixels[:, 1:]], 2)[drawable[:, :-1] & drawable[:, 1:]]
        cv2.polylines(self.picture, list(pieces), False, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def dots(self, points: Array, colour: Colour, radius: float, filled: bool = True) -> None:
        """Discs or rings round points (N, 3)."""
        pixels, drawable = self._fixed_point(points)
        size = round(radius * self._size * 2**_SUBPIXEL_BITS)
        for pixel in pixels[drawable].tolist():
            cv2.circle(self.picture, pixel, size, colour, -1 if filled else 1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def outline(self, robot: Robot, link_poses: Array, colour: Colour) -> None:
        """The edges of a robot's surface, with its links at `link_poses` (L, 4, 4).

        The surface is rendered through an ideal pinhole that just covers it. Its edge pixels then go through the lens.
        """
        spheres = _link_spheres(robot)
        links = np.flatnonzero(np.isfinite(link_poses).all((1, 2)) & robot.essential & (spheres[:, 3] > 0))
        pinhole = self._pinhole_round(apply(link_poses[links], spheres[links, :3]), spheres[links, 3:])
        if pinhole is None:
            return
        depth = render(robot.surface, link_poses[links], pinhole, links).depth
        depth[depth == 0] = 1e3
        # The line is two pixels wide and centred on the edge.
        steps = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
        edge = cv2.findNonZero((steps > _EDGE).view(np.uint8))
        if edge is not None:
            rays = pinhole.rays(edge.reshape(-1, 2))
            pixels = np.rint(self._pixels(np.column_stack([rays, np.ones(len(rays))])))
            columns, rows = pixels[((pixels >= 0) & (pixels < self.picture.shape[1::-1])).all(1)].astype(int).T
            self.picture[rows, columns] = colour

    def _pinhole_round(self, centres: Array, radii: Array) -> Camera | None:
        """A camera with the picture's pixels whose image covers the spheres, as far as they are in view."""
        if not (centres[:, 2:] + radii > 0).any():
            return None
        depths = np.maximum([centres[:, 2:] - radii, centres[:, 2:] + radii], 1e-3)
        low = np.maximum(((centres[:, :2] - radii) / depths).min((0, 1)), self._field[0])
        high = np.minimum(((centres[:, :2] + radii) / depths).max((0, 1)), self._field[1])
        if (high <= low).any():
            return None
        camera = self._camera
        focal = np.array([camera.fx, camera.fy]) * self._scale
        centre = np.array([camera.cx, camera.cy]) * self._scale + self._shift
        corner = np.floor(low * focal + centre) - 2
        width, height = np.minimum(high * focal + centre - corner + 3, MAX_SIDE).astype(int).tolist()
        return Camera(width, height, *np.maximum(focal, 1).tolist(), *(centre - corner).tolist())

    def label(self, point: Array, text: str, colour: Colour) -> None:
        """Text above a point, moved into the picture if need be."""
        pixel = self._pixels(point)[0]
        if np.isfinite(pixel).all():
            size = np.array(self._text_box(text))
            left, top = (
                np.minimum(pixel - size * (0.5, 1.5), self.picture.shape[1::-1] - size).clip(0).astype(int).tolist()
            )
            self._write(text, left, top, TEXT, colour)

    def captions(self, lines: Sequence[Caption]) -> None:
        """Lines of text from the top left corner, wrapped to the picture's width."""
        top, width = 0, self.picture.shape[1]
        for text, colour in lines:
            per_row = int(0.94 * len(text) * width / self._text_box(text)[0])
            for row in textwrap.wrap(text, max(per_row, 8), max_lines=3, placeholder="..."):
                top += self._write(row, 0, top, colour, (0, 0, 0))

    def _text_box(self, text: str) -> tuple[int, int]:
        return cv2.getTextSize(text, _FONT, 0.45 * self._size, 1)[0][0] + 10, round(17 * self._size)

    def _write(self, text: str, left: int, top: int, colour: Colour, background: Colour) -> int:
        """On a translucent box, whose height is returned."""
        width, height = self._text_box(text)
        box = self.picture[top : top + height, left : left + width]
        box[:] = box // 4 + np.array(background, np.uint8) // 8 * 5
        origin = left + 5, top + round(0.75 * height)
        cv2.putText(self.picture, text, origin, _FONT, 0.45 * self._size, colour, 1, cv2.LINE_AA)
        return height


@lru_cache(maxsize=16)
def _link_spheres(robot: Robot) -> Array:
    """(L, 4): the centre and the radius of a sphere round each link's surface, or zeros for a link without one."""
    spheres = np.zeros((len(robot.kinematics.links), 4))
    for sphere, (vertices, _) in zip(spheres, robot.surface.pieces(), strict=True):
        if len(vertices):
            sphere[:3] = (vertices.min(0) + vertices.max(0)) / 2
            sphere[3] = np.linalg.norm(vertices - sphere[:3], axis=1).max()
    return spheres

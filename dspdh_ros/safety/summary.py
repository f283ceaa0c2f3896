"""What was learnt, in words, so that a person who was learnt as furniture does not go unnoticed."""

from collections.abc import Sequence

import cv2
import numpy as np

from dspdh_ros.safety.fixed_scene import FAR, FixedScene, SceneView
from dspdh_ros.safety.grid import coarse_grid
from dspdh_ros.safety.solid import SLICE

_SMALLEST = 0.005
"""Square metres of a thing that is worth naming."""
_MOST_NAMED = 4
_MUCH_BLANK = 0.2
"""The share of an image without readings that is worth a warning."""
_SIDES = (("at the top left", "at the top", "at the top right"), ("at the left", "in the middle", "at the right"),
          ("at the bottom left", "at the bottom", "at the bottom right"))  # fmt: skip


def summarise(scene: FixedScene, names: Sequence[str]) -> str:
    """A line for each tool, for each robot with things near it, and for each camera that learnt little."""
    lines, things = [], [list[str]() for _ in names]
    for name, tools in zip(names, scene.tools, strict=True):
        for link, profile in tools.items():
            lines.append(
                f"A tool {100 * SLICE * np.count_nonzero(profile):.0f} cm long and {200 * profile.max():.0f} cm across "
                f"rides on {link} of {name}, and counts as part of the robot."
            )
    for number, view in enumerate(scene.views, 1):
        image = "the image" if len(scene.views) == 1 else f"camera {number}'s image"
        if view is None:
            lines.append(f"Camera {number} had too few frames with the robots known, so it gives no clearance.")
            continue
        blank = float(np.mean(view.near > FAR / 2))
        if blank > _MUCH_BLANK:
            lines.append(
                f"There are no readings in {blank:.0%} of {image}. If the lens is covered there, uncover it and learn "
                "again. If not, somebody whose clothes return no depth can go unnoticed there: put a wall or a screen "
                "behind the robot."
            )
        for robot, words in _things(view):
            things[robot].append(f"{words} of {image}")
    for name, found in zip(names, things, strict=True):
        more = f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
        lines.append(
            f"Learnt as fixed near {name}: {'; '.join(found[:_MOST_NAMED])}{more}."
            if found
            else f"No fixed object was found near {name}, above the level of its base."
        )
    return "\n".join(lines + ["If any of that is a person, learn the scene again without them."] * any(things))


def _things(view: SceneView) -> list[tuple[int, str]]:
    """The robot whose base each connected thing is nearest to, and its description; the largest first."""
    grid, found = coarse_grid(view.camera), []
    count, labels, _, middles = cv2.connectedComponentsWithStats(view.close.view(np.uint8))
    for label in range(1, count):
        points = grid.points(view.near, labels == label)
        area = float(np.square(points[:, 2] * grid.pitch).sum())
        if area >= _SMALLEST:
            distances = np.linalg.norm(points[:, None] - view.bases, axis=2).min(0)
            width, height = np.ptp(grid.rays[labels == label], axis=0) * np.median(points[:, 2])
            column, row = (3 * middles[label] / grid.shape[::-1]).astype(int)
            words = f"a thing of {width:.2f} by {height:.2f} m, {distances.min():.2f} m from the base, "
            found.append((area, int(distances.argmin()), words + _SIDES[row][column]))
    return [(robot, words) for _, robot, words in sorted(found, reverse=True)]

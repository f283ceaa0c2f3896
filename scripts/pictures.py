"""Makes the pictures in docs/images from a simulated cell. It needs the `test` extra and Chromium."""

import argparse
import io
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from tqdm import tqdm

from dspdh_ros import Cell
from dspdh_ros.geometry import Array, look_at
from dspdh_ros.outputs import overlay
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Frame, Origin
from dspdh_ros.settings import ViewSettings
from dspdh_ros.simulation.cell import CellSimulator
from dspdh_ros.simulation.props import Props, add_person
from dspdh_ros.view import Viewer
from dspdh_ros.view.snapshots import Snapshot, take_snapshot

ROOT = Path(__file__).parents[1]
LEARNING, VISIT = 2.0, 4.0
"""Seconds in which the scene is learnt, and then those in which somebody comes and goes."""
EVERY = 6
"""The animation shows one in so many of the 30 images a second."""


class VisitedCell(CellSimulator):
    """A person walks up to the robot on the left, and back."""

    def __init__(self, robots: Sequence[Robot], seed: int) -> None:
        super().__init__(robots, ["kinect2"] * 2, [30, 30], seed)
        middle = np.mean([base[:3, 3] for base in self.room_from_base], axis=0) + np.array([0.2, -0.2, 0.2])
        self.camera_from_room = [look_at(middle + eye, middle) for eye in np.array([[2.0, 0.6, 0.9], [1.1, 1.8, 1.1]])]

    def _walker(self, seconds: float) -> Props:
        walker, away = Props(), np.array([0.3, -0.95, 0])
        nearness = np.sin(np.pi * (seconds - LEARNING) / VISIT)
        foot = self.room_from_base[0][:3, 3] * (1, 1, 0) + away * (1.45 - 0.85 * nearness)
        add_person(walker, np.random.default_rng(3), foot, np.arctan2(-away[1], -away[0]), 0.2 * np.sin(6 * seconds))
        return walker


def track(cell: Cell, pipeline: Pipeline, seed: int) -> tuple[list[Snapshot], Array]:
    """The snapshots for the animation, and the first camera's overlay in the middle of the visit."""
    simulator, monitor = VisitedCell(cell.robots, seed), pipeline.monitor
    snapshots, latest = [], None
    for number in range(round(30 * (LEARNING + VISIT))):
        learning = number < 30 * LEARNING
        for camera, lens in reversed(list(enumerate(simulator.cameras))):
            moment = simulator.shoot(number / 30, camera, person=not learning)
            outcome = pipeline.step(Frame(Origin(round(moment.seconds * 1e9)), moment.depth, lens), (), camera)
            assert outcome.look
            if learning:
                monitor.learn(outcome.look)
            latest = take_snapshot(pipeline, outcome, latest)
            if (number, camera) == (30 * (LEARNING + VISIT / 2), 0):
                picture = overlay.draw_result(cell.robots, outcome.look, outcome.look.clearances, cell.robot_names)
        if number + 1 == 30 * LEARNING:
            monitor.finish_learning()
        if latest and not learning and number % EVERY == 1:
            snapshots.append(latest)
    return snapshots, picture


def film(viewer: Viewer, snapshots: list[Snapshot]) -> list[Image.Image]:
    """A screenshot of the page for each snapshot."""
    frames = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page(viewport={"width": 1040, "height": 480})
        page.set_default_timeout(300_000)
        page.goto(f"{viewer.url}/?fixedDpr=1")
        page.get_by_text("Waiting for images").wait_for()
        page.add_style_tag(content=".mantine-Notification-root { display: none }")  # about software rendering
        for snapshot in tqdm([snapshots[0], *snapshots], unit="frame"):
            viewer.show(snapshot)
            page.get_by_text(f"Stamp {snapshot.stamp:.3f}").wait_for()
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            frames.append(
                Image.open(io.BytesIO(page.screenshot())).convert("RGB").resize((832, 384), Image.Resampling.LANCZOS)
            )
    return frames[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/images", help="(default: docs/images)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cell = Cell(ROOT / "config/cells/two_by_two.yaml")
    pipeline = Pipeline(cell)
    snapshots, picture = track(cell, pipeline, arguments.seed)
    overlay.save(picture, arguments.out / "overlay.png")
    viewer = Viewer(ViewSettings(view_port=0), cell, live=True)
    viewer.follow(pipeline)
    viewer.server.initial_camera.position, viewer.server.initial_camera.look_at = (2.5, -1.25, 1.5), (0.3, -0.05, 0.1)
    first, *rest = film(viewer, snapshots)
    viewer.close()
    first.save(arguments.out / "view.webp", save_all=True, append_images=rest, duration=1000 * EVERY // 30, quality=45)


if __name__ == "__main__":
    main()

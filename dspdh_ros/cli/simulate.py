"""Write a simulated bag with ground truth, or a contact sheet of its frames."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from dspdh_ros.cli.options import add_settings, positive, read_cell, seed
from dspdh_ros.cli.output_paths import check_outputs
from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import PROTOCOLS, SIMULATED_CAMERAS, CellSettings

if TYPE_CHECKING:
    from dspdh_ros.outputs.simulated_recordings import SimulatedRecording
    from dspdh_ros.robot.description import Robot

_TILES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("robot", nargs="?", metavar="URDF|NAME", help="the robot to film, in place of --model")
    add("--model", default="baxter", help="the model whose robot is filmed (default: baxter)")
    add("--out", type=Path, metavar="FOLDER", help="the bag to write")
    add("--sheet", type=Path, metavar="FILE", help=f"a PNG of {_TILES} of the frames")
    add("--protocol", choices=PROTOCOLS, default="moving", help="what happens (default: moving)")
    add(
        "--sensor",
        choices=SIMULATED_CAMERAS,
        action="append",
        help="the camera and its noise; give it again for a cell's next camera (default: kinect2)",
    )
    add("--frames", type=positive(int), default=300, metavar="N", help="images of each camera (default: 300)")
    add("--fps", type=positive(float), action="append", help="images a second; repeat it for a cell (default: 30)")
    add("--seed", type=seed, default=0, help="the same seed gives the same bag (default: 0)")
    add("--raw", action="store_true", help="store plain images, not compressedDepth")
    add("--hose", action="store_true", help="tie a hose along each arm")
    add("--gripper", action="store_true", help="give each arm a gripper with a load, which the description lacks")
    add("--focal-error", type=float, default=0, metavar="PERCENT", help="state a focal length that is too long by this")
    add("--joint-error", type=float, default=0, metavar="MM", help="put each joint this far off its described place")
    add_settings(parser, CellSettings)


def main(arguments: argparse.Namespace) -> None:
    from contextlib import ExitStack

    from tqdm import tqdm

    from dspdh_ros.atomic import atomic_path
    from dspdh_ros.geometry import Array
    from dspdh_ros.outputs import overlay
    from dspdh_ros.outputs.bag_writer import BagWriter

    a = arguments
    if not (a.out or a.sheet):
        raise DspdhError("give --out for a bag, --sheet for a picture, or both")
    if a.sheet:
        overlay.check_picture_name(a.sheet)
    check_outputs(a, a.out, a.sheet)
    film = _film(a)
    tiles: list[Array] = []
    with ExitStack() as stack:
        bag = stack.enter_context(BagWriter(stack.enter_context(atomic_path(a.out)))) if a.out else None
        shots = film.write(bag, not a.raw) if bag else film.shots
        for number, shot in enumerate(tqdm(shots, total=film.images, unit="frame", disable=None)):
            if a.sheet and number * _TILES >= len(tiles) * film.images:
                tiles.append(shot.picture())
    if a.sheet:
        overlay.save(overlay.contact_sheet(tiles), a.sheet)
    print(f"Wrote {' and '.join(str(path) for path in (a.out, a.sheet) if path)}")


def _film(a: argparse.Namespace) -> "SimulatedRecording":
    from dspdh_ros.outputs.simulated_recordings import cell_simulator, simulate_cell, simulate_robot
    from dspdh_ros.simulation.simulator import Simulator

    sensors, rates = a.sensor or ["kinect2"], a.fps or [30.0]
    if not abs(a.focal_error) <= 50:
        raise DspdhError(f"--focal-error must be from -50 to 50 per cent, not {a.focal_error:g}")
    if not 0 <= a.joint_error <= 50:
        raise DspdhError(f"--joint-error must be from 0 to 50 mm, not {a.joint_error:g}")
    faults = {
        "focal_error": a.focal_error / 100,
        "joint_error": a.joint_error / 1000,
        "hose": a.hose,
        "gripper": a.gripper,
    }
    if not a.cell:
        alone = Simulator(_robot(a.robot, a.model), sensors[-1], a.seed, rates[-1], **faults)
        return simulate_robot(alone, a.protocol, a.frames)
    if any(faults.values()):
        raise DspdhError("--hose, --gripper, --focal-error and --joint-error are for one robot, and not for a cell")
    if a.protocol not in ("moving", "person"):
        raise DspdhError(f"a cell is simulated with the protocol moving or person, not {a.protocol}")
    a.model = a.robot or a.model
    file = read_cell(a)
    simulator = cell_simulator(file, [_robot(entry.model, "") for entry in file.robots], sensors, rates, a.seed)
    return simulate_cell(
        simulator, file, simulator.film(a.frames, a.protocol == "person"), sum(simulator.counts(a.frames))
    )


def _robot(description: str | None, model: str) -> "Robot":
    """The robot of a model or of a description. Simulation needs no network, so any description will do."""
    from dspdh_ros import resources
    from dspdh_ros.inference.folder import MANIFEST
    from dspdh_ros.inference.model import Model
    from dspdh_ros.robot.cache import load_robot

    if not description or description in resources.shipped("models", "*") or Path(description, MANIFEST).exists():
        return Model.load(description or model).robot
    return load_robot(description)

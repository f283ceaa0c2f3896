"""Write a simulated bag with ground truth, or a contact sheet of its frames."""

import argparse
from pathlib import Path

from dspdh_ros.cli.options import check_outputs, positive, seed
from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import PROTOCOLS, SIMULATED_CAMERAS

_START = 1_700_000_000 * 10**9
_TILES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("robot", nargs="?", metavar="URDF|NAME", help="the robot to film, in place of --model")
    add("--model", default="baxter", help="the model whose robot is filmed (default: baxter)")
    add("--out", type=Path, metavar="FOLDER", help="the bag to write")
    add("--sheet", type=Path, metavar="FILE", help=f"a PNG of {_TILES} of the frames")
    add("--protocol", choices=PROTOCOLS, default="moving", help="what happens (default: moving)")
    add("--sensor", choices=SIMULATED_CAMERAS, default="kinect2", help="the camera and its noise (default: kinect2)")
    add("--frames", type=positive(int), default=300, metavar="N", help="(default: 300)")
    add("--fps", type=positive(float), default=30.0, help="(default: 30)")
    add("--seed", type=seed, default=0, help="the same seed gives the same bag (default: 0)")
    add("--raw", action="store_true", help="store plain images, not compressedDepth")


def main(arguments: argparse.Namespace) -> None:
    from contextlib import ExitStack

    import cv2
    from tqdm import tqdm

    from dspdh_ros import resources
    from dspdh_ros.files import whole
    from dspdh_ros.geometry import Array
    from dspdh_ros.inference.folder import MANIFEST
    from dspdh_ros.inference.model import Model
    from dspdh_ros.outputs import overlay, simulated
    from dspdh_ros.outputs.bag_writer import BagWriter
    from dspdh_ros.simulation.takes import Studio

    a = arguments
    if not (a.out or a.sheet):
        raise DspdhError("give --out for a bag, --sheet for a picture, or both")
    if a.sheet and a.sheet.suffix.lower() not in (".png", ".jpg"):
        raise DspdhError(f"the sheet's name must end in .png or .jpg, not {a.sheet.name}")
    check_outputs(a, a.out, a.sheet)
    if not a.robot or a.robot in resources.shipped("models", "*") or Path(a.robot, MANIFEST).exists():
        robot = Model.load(a.robot or a.model).robot
    else:
        from dspdh_ros.robot.cache import load_robot

        robot = load_robot(a.robot)
    studio, tiles = Studio(robot, a.sensor, a.seed, a.fps), list[Array]()
    with ExitStack() as stack:
        bag = stack.enter_context(BagWriter(stack.enter_context(whole(a.out)))) if a.out else None
        if bag:
            bag.write("/tf_static", _START, simulated.fixed_joints(bag.builder, studio, _START))
        for number, moment in enumerate(
            tqdm(studio.film(a.protocol, a.frames), total=a.frames, unit="frame", disable=None)
        ):
            if bag:
                stamp = _START + round(moment.seconds * 1e9)
                for topic, message in simulated.moment_messages(bag.builder, studio, moment, stamp, not a.raw):
                    bag.write(topic, stamp, message)
            if a.sheet and number * _TILES >= len(tiles) * a.frames:
                truth = studio.world.keypoints(moment.scene)[: len(robot.names)]
                tiles.append(overlay.draw(robot, moment.depth, studio.camera, None, truth))
    if a.sheet:
        with whole(a.sheet) as draft:
            draft.write_bytes(cv2.imencode(a.sheet.suffix, overlay.contact_sheet(tiles)[..., ::-1])[1].tobytes())
    print(f"Wrote {' and '.join(str(path) for path in (a.out, a.sheet) if path)}")

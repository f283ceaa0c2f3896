"""Runs the simulated camera and the node, prints rate and error, and writes an animation or serves the 3D view."""

import argparse
import math
import re
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from dspdh_ros.atomic import atomic_path
from dspdh_ros.errors import DspdhError
from dspdh_ros.evaluation.probe import Probe
from dspdh_ros.inference.model import Model
from dspdh_ros.sensing.frames import Origin, nanoseconds
from dspdh_ros.sensing.timeline import Timeline
from dspdh_ros.settings import ViewSettings


def serve(model: str, protocol: str, view: ViewSettings) -> None:
    """Run the camera and the node, with its 3D page, until Ctrl-C."""
    with suppress(KeyboardInterrupt), Probe() as probe:
        node = probe.start("node", model=model, **asdict(view))
        probe.wait(lambda: "Looking for" in node.log, "the node")
        probe.start("camera", model=model, protocol=protocol)
        (url,) = re.findall(r"view is at (\S+)", node.log)
        print(f"Open {url} in a browser. Ctrl-C ends the demo.", flush=True)
        probe.wait(lambda: False, "Ctrl-C, since a program has ended", math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=6, choices=range(1, 31), metavar="N", help="1 to 30 (default: 6)"
    )
    parser.add_argument("--model", default="baxter")
    parser.add_argument("--protocol", choices=("moving", "person"), default="person")
    parser.add_argument("--out", type=Path, default=Path("demo.gif"), help="(default: demo.gif)")
    parser.add_argument("--view", action="store_true", help="serve the live 3D page until Ctrl-C, and write nothing")
    parser.add_argument("--view-host", default=ViewSettings.view_host, help="(default: %(default)s)")
    parser.add_argument("--view-port", type=int, default=ViewSettings.view_port, help="(default: %(default)s)")
    arguments = parser.parse_args()
    view = ViewSettings(arguments.view, arguments.view_host, arguments.view_port)
    robot = Model.load(arguments.model).robot
    print("Starting the camera and the node. The very first start compiles, for about a minute.", flush=True)
    if view.view:
        return serve(arguments.model, arguments.protocol, view)
    with Probe() as probe:
        clouds, pictures = probe.listen("/dspdh/keypoints"), probe.listen("/dspdh/overlay")
        joints, transforms = probe.listen("/joint_states", "sensor_msgs/JointState"), probe.listen("/tf")
        probe.start("node", model=arguments.model)
        probe.wait(lambda: probe.node.count_publishers("/dspdh/keypoints"), "the node")
        probe.start("camera", model=arguments.model, protocol=arguments.protocol)
        probe.wait(lambda: clouds and pictures and joints, "the first pose")
        del clouds[:], pictures[:]
        probe.spin(arguments.seconds)

    truth, errors = Timeline(keep=np.inf, hold=0), []
    for message in transforms:
        truth.add_transforms(message, 0, static=False)
    positions = {nanoseconds(m.header.stamp): dict(zip(m.name, m.position, strict=True)) for m in joints}
    for cloud in clouds:
        origin = Origin(nanoseconds(cloud.header.stamp), cloud.header.frame_id)
        if not (angles := positions.get(origin.nanoseconds)):
            continue
        base = truth.camera_from(robot.kinematics.links[:1], origin)[0]
        actual = robot.locate(robot.kinematics.forward(np.array([angles[n] for n in robot.kinematics.variables]), base))
        found = np.frombuffer(cloud.data, np.float32).reshape(-1, 4)[:, :3]
        errors.append(np.linalg.norm(found - actual[: len(found)], axis=1))
    print(
        f"{len(clouds) / arguments.seconds:.1f} poses a second from a 30 Hz camera. Mean joint error "
        f"{100 * np.nanmean(errors):.2f} cm, with {np.isfinite(errors).mean():.1%} of the joints reported "
        f"(simulated, {len(errors)} frames)."
    )
    # One small palette for all frames, so that only what moves is stored again.
    frames = [Image.frombytes("RGB", (p.width, p.height), bytes(p.data)) for p in pictures[::3]]
    palette = frames[len(frames) // 2].quantize(96, Image.Quantize.MAXCOVERAGE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    with atomic_path(arguments.out) as draft:
        frames[0].save(draft, "GIF", save_all=True, append_images=frames[1:], duration=100, loop=0)
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    try:
        main()
    except DspdhError as error:
        sys.exit(f"demo: {error}")

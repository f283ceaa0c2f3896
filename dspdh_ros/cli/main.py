"""Entry point: parse, run, and turn errors into one line."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from dspdh_ros.allocator import keep_freed_memory
from dspdh_ros.cli import bench, calibrate, evaluate, export, fit, run, simulate, topics, train
from dspdh_ros.errors import DspdhError

_COMMANDS = {
    "run": run,
    "eval": evaluate,
    "calibrate": calibrate,
    "topics": topics,
    "simulate": simulate,
    "train": train,
    "export": export,
    "fit": fit,
    "bench": bench,
}
_EXAMPLES = {
    "run": (
        "recording/ --model my_arm.urdf.xacro --csv poses.csv --video overlay.mp4",
        "depth.png --camera camera.yaml --model xarm7",
        "recording/ --cell cell.yaml --learn-scene 2 --view",
    ),
    "eval": ("recording/ --model xarm7 --report report.html --fail-above 1.5",),
    "calibrate": (
        "recording/ --model my_arm.urdf --json camera.json",
        "recording/ --cell cell.yaml --json cameras.json",
    ),
    "topics": ("recording/",),
    "simulate": ("my_arm.urdf --protocol stills --frames 16 --sheet check.png", "--cell cell.yaml --out recording/"),
    "train": ("my_arm.urdf --out my_model/ --minutes 30",),
    "export": ("my_arm.urdf --weights weights.safetensors --out my_model/",),
    "fit": ("my_model/ --frames 1000",),
    "bench": ("--model xarm7 --sensors kinect2 --cpu-precision fp32", "--cell cell.yaml --interfaces api node"),
}
_TRAIN_EXTRA = {"torch", "onnx", "onnxscript", "matplotlib"}


def parser() -> argparse.ArgumentParser:
    """The whole command line."""
    top = argparse.ArgumentParser(prog="dspdh", description="A robot's 3D pose from an outside depth camera.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog="examples:" + "".join(f"\n  dspdh {name} {example}" for example in _EXAMPLES[name]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(command=module.main)
    return top


def _terminate(number: int, _: object) -> None:
    """Unwind as on Ctrl-C, which removes unfinished outputs. A second signal must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dspdh_ros").setLevel(logging.INFO)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle threads spin
    keep_freed_memory(2000 if arguments.command is train.main else 128)
    # A signal that the caller ignores, as nohup does, stays ignored.
    fatal = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, _terminate)
    try:
        return int(arguments.command(arguments) or 0)
    except (DspdhError, OSError) as error:
        print(f"dspdh: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        print(f"dspdh: this command needs {error.name}: install dspdh_ros[train]", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
    return 2

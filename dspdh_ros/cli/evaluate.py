"""Score recordings against their ground truth."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from dspdh_ros.cli.options import add_reading, add_settings, check_outputs, chosen, positive, read_options
from dspdh_ros.errors import DspdhError, RecordingError
from dspdh_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="SOURCE", help="bags, SimBa folders or folders of depth images")
    add("--json", type=Path, metavar="FILE", help="write every figure")
    add("--report", type=Path, metavar="FILE", help="write an HTML report")
    add("--stages", action="store_true", help="also score each step of the method on the same frames")
    add(
        "--fail-above",
        type=positive(float),
        metavar="CM",
        help="exit with 1 if ADD is above this, or too little is reported",
    )
    add("--min-reported", type=float, default=0.5, metavar="SHARE", help="what --fail-above asks for (default: 0.5)")
    add(
        "--truth-calibration",
        type=Path,
        metavar="FILE",
        help="like --calibration for the truth, but kept from the estimator",
    )
    add_settings(parser, Settings)
    add_reading(parser)


def main(arguments: argparse.Namespace) -> int:
    from dspdh_ros.calibration_file import Calibration
    from dspdh_ros.evaluation import text
    from dspdh_ros.evaluation.evaluate import Job, evaluate
    from dspdh_ros.evaluation.report import report
    from dspdh_ros.files import write_text
    from dspdh_ros.inference.model import Model

    a, options = arguments, read_options(arguments)
    check_outputs(a, a.json, a.report)
    if a.stages and a.keypoints_only:
        raise DspdhError("--stages already includes the network's own output: drop --keypoints-only")
    if path := a.truth_calibration or a.calibration:
        options = replace(options, base_from_camera=Calibration.load(path).base_from_camera)
    robot = Model.load(a.model).robot
    figures, gallery = evaluate(a.sources, Job(Settings(**chosen(a, Settings)), options, a.stages, bool(a.report)))
    if a.json:
        write_text(a.json, json.dumps(figures, indent=1, allow_nan=False) + "\n")
    if a.report:
        write_text(a.report, report(figures, gallery, robot))
    print("\n\n".join(map(text.layout, text.tables(figures))))
    if a.encoders:
        print("\nThe truth comes from the encoders too, so no angle or keypoint that rests on one was scored.")
    elif not figures["frames_scored"]:
        print(
            f"\nNo ground truth for {robot.name}: that needs its links and the camera on TF, or joint states and "
            "--truth-calibration. See also --prefix and --time-offset."
        )
    if damage := [recording["damage"] for recording in figures["recordings"] if recording["damage"]]:
        raise RecordingError("; ".join(damage))
    add, reported = figures["add_cm"], figures["reported"]
    if a.fail_above and (add is None or add > a.fail_above or reported < a.min_reported):
        print(
            f"dspdh: failed: ADD is {text.number(add)} cm with {text.percent(reported)} reported, against at most "
            f"{a.fail_above:g} cm with at least {text.percent(a.min_reported)}",
            file=sys.stderr,
        )
        return 1
    return 0

"""Score recordings against their ground truth."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from dspdh_ros.cli.options import add_reading, add_settings, chosen, positive, read_cell, read_options
from dspdh_ros.cli.output_paths import check_outputs
from dspdh_ros.errors import DspdhError, RecordingError
from dspdh_ros.settings import CellSettings, Settings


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
    add_settings(parser, CellSettings)
    add_settings(parser, Settings)
    add_reading(parser)


def main(arguments: argparse.Namespace) -> int:
    from dspdh_ros.atomic import write_text
    from dspdh_ros.calibration_file import Calibration
    from dspdh_ros.camera_mounts import load_calibrations
    from dspdh_ros.evaluation import text
    from dspdh_ros.evaluation.evaluate import Job, evaluate
    from dspdh_ros.evaluation.report import report
    from dspdh_ros.inference.model import Model

    a, options = arguments, read_options(arguments)
    check_outputs(a, a.json, a.report)
    if a.stages and a.keypoints_only:
        raise DspdhError("--stages already includes the network's own output: drop --keypoints-only")
    file = read_cell(a)
    if a.truth_calibration and len(file.cameras) * len(file.robots) > 1:
        raise DspdhError("--truth-calibration is for one camera and one robot: a cell's truth comes from TF")
    if a.truth_calibration:
        options = replace(options, calibration=Calibration.load(a.truth_calibration))
    elif len(file.cameras) * len(file.robots) == 1:
        options = replace(options, calibration=load_calibrations(file)[0])
    robots = [Model.load(entry.model).robot for entry in file.robots]
    results = evaluate(a.sources, Job(file, Settings(**chosen(a, Settings)), options, a.stages, bool(a.report)))
    by_robot = {entry.name: figures for entry, (figures, _) in zip(file.robots, results, strict=True)}
    if a.json:
        content = {"robots": by_robot} if len(robots) > 1 else results[0][0]
        write_text(a.json, json.dumps(content, indent=1, allow_nan=False) + "\n")
    if a.report:
        write_text(a.report, report(list(by_robot), robots, results))
    for (name, figures), robot in zip(by_robot.items(), robots, strict=True):
        print(f"\n{name}\n" * (len(robots) > 1) + text.for_terminal(figures, robot.name))
    if damage := [recording["damage"] for recording in results[0][0]["recordings"] if recording["damage"]]:
        raise RecordingError("; ".join(damage))
    return max(_judge(name, figures, a.fail_above, a.min_reported) for name, figures in by_robot.items())


def _judge(name: str, figures: dict[str, Any], fail_above: float | None, min_reported: float) -> int:
    """The exit code for one robot."""
    from dspdh_ros.evaluation import text

    add, reported = figures["add_cm"], figures["reported"]
    if not (fail_above and (add is None or add > fail_above or reported < min_reported)):
        return 0
    print(
        f"dspdh: failed: {name and name + ': '}ADD is {text.number(add)} cm with {text.percent(reported)} reported, "
        f"against at most {fail_above:g} cm with at least {text.percent(min_reported)}",
        file=sys.stderr,
    )
    return 1

"""Time the API, the CLI and the live node, beside the authors' pipeline."""

import argparse
import json
from pathlib import Path

from dspdh_ros.cli.options import add_settings, chosen, positive, read_cell, seed
from dspdh_ros.cli.output_paths import check_outputs
from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import SIMULATED_CAMERAS, CellSettings, Settings

_INTERFACES = ["api", "cli", "node"]
_SENSORS = ["kinect2", "kinect1_qvga", "kinect2_qhd", "kinect2_hd"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--interfaces", nargs="+", choices=_INTERFACES, default=_INTERFACES, help="(default: all)")
    add("--sensors", nargs="+", choices=SIMULATED_CAMERAS, help="(default: 320x240 to 1920x1080; kinect2 for a cell)")
    add("--frames", type=positive(int), default=300, metavar="N", help="per measurement, from 10 (default: 300)")
    add("--seed", type=seed, default=0, help="of the simulated scenes (default: 0)")
    add("--json", type=Path, metavar="FILE", help="write every row")
    add_settings(parser, CellSettings)
    add_settings(parser, Settings, "model", "device", "threads", "cpu_precision")


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.atomic import write_text
    from dspdh_ros.evaluation.bench import Bench, line
    from dspdh_ros.evaluation.cell_bench import CellBench

    a = arguments
    check_outputs(a, a.json)
    if a.frames < 10:
        raise DspdhError("--frames must be at least 10")
    sensors = a.sensors or (_SENSORS[:1] if a.cell else _SENSORS)
    job = Settings(**chosen(a, Settings)), sensors, a.interfaces, a.frames, a.seed
    rows = []
    for row in (CellBench(*job, a.cell, read_cell(a)) if a.cell else Bench(*job)).rows():
        print(line(row), flush=True)
        rows.append(row)
    if a.json:
        write_text(a.json, json.dumps(rows, indent=1) + "\n")

"""Print the topics of a bag that the node would use, as JSON."""

import argparse
import json
from pathlib import Path

from dspdh_ros.cli.options import add_settings, add_topics
from dspdh_ros.settings import CellSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, metavar="BAG", help="a ROS 1 or ROS 2 bag")
    add_topics(parser)
    add_settings(parser, CellSettings)


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.recordings.topics import node_topics

    print(json.dumps(node_topics(arguments.bag, arguments.depth_topic, arguments.info_topic, arguments.cell), indent=1))

"""One HTML file that needs no network."""

import json
from pathlib import Path
from typing import Any

from dspdh_ros.evaluation.text import tables
from dspdh_ros.robot.description import Robot


def report(figures: dict[str, Any], gallery: dict[str, Any], robot: Robot) -> str:
    """The page. Its script puts every name into the document as text."""
    data = {**figures, **gallery, "tables": tables(figures), "bones": robot.bone_ends.tolist(), "names": robot.names}
    page, script = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".html", ".js"))
    return page.replace("/*SCRIPT*/", script).replace(
        "/*DATA*/", json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    )

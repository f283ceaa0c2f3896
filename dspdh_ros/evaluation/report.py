"""One HTML file that needs no network."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dspdh_ros.evaluation import text
from dspdh_ros.robot.description import Robot


def report(
    names: Sequence[str], robots: Sequence[Robot], results: Sequence[tuple[dict[str, Any], dict[str, Any]]]
) -> str:
    """The page, with a part for each robot and its result from `evaluate`. Its script shows every name as text."""
    data = [
        {
            **figures,
            **gallery,
            "name": name,
            "headline": text.headline(figures),
            "caveats": [text.caveat(figures, robot.name), *(own["damage"] for own in figures["recordings"])],
            "tables": text.tables(figures),
            "angles": text.angles(figures),
            "reasons": text.reasons(figures),
            "bones": robot.bone_ends.tolist(),
        }
        for name, robot, (figures, gallery) in zip(names, robots, results, strict=True)
    ]
    page, script = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".html", ".js"))
    return page.replace("/*SCRIPT*/", script).replace(
        "/*DATA*/", json.dumps({"robots": data, "terms": text.TERMS}, allow_nan=False).replace("<", "\\u003c")
    )

"""The figures as tables and sentences, for the terminal and the report."""

from collections.abc import Sequence
from typing import Any

from dspdh_ros.reasons import Reason

Table = list[list[str]]
TERMS = {
    "keypoint": "a point on the robot whose position is estimated, such as its elbow",
    "joint": "one of the robot's axes, whose angle is estimated",
    "frame": "one depth image; they are counted from 0 in each recording, over all cameras",
    "scored": "compared with the ground truth; a keypoint must be in view and reported for that",
    "ADD": "the average distance between a scored keypoint and its true position; std is its standard deviation",
    "worst": "the largest error of any reported keypoint, in view or not",
    "reported": "the share of the keypoints in view that were given a position; read ADD together with it",
    "<2cm": "the share of the keypoints in view that are within that distance; one that is not reported is a miss",
    "AUC": "the area under the curve of that share from 0 to 10 cm; 100% is no error at all",
    "PCK": "the share of the keypoints in view that are within 5 pixels, in an image scaled to a width of 384",
    "limb": "the mean error of the distances between neighbouring keypoints",
    "95% bound": "the error that the estimator itself expects to stay below, 19 times in 20",
    "detection rate": "the share of the frames in which the robot was found",
    "jitter": "the noise of the keypoints from frame to frame",
    "fit residual": "the median distance between the fitted robot's surface and the depth readings on it",
    "stage": "a step of the method, from the paper's baseline to tracking, which is the full estimator",
}
"""What the words in the tables mean."""
_IN_TERMINAL = ("ADD", "<2cm", "AUC", "PCK")


def number(value: float | None, digits: int = 2) -> str:
    """A figure, or a dash for none."""
    return "-" if value is None else f"{value:.{digits}f}"


def percent(value: float | None) -> str:
    """A share."""
    return "-" if value is None else f"{100 * value:.1f}%"


def _scored(figures: dict[str, Any]) -> str:
    """How many keypoints were scored in a frame, on average."""
    return f"{round(figures['keypoints_scored'], 1):g} of {len(figures['per_joint'])}"


def headline(figures: dict[str, Any]) -> str:
    """The result, and what it rests on."""
    f = figures
    found = f"The robot was found in {percent(f['detection_rate'])} of {f['frames']} frames."
    if not f["frames_scored"]:
        return f"{'Nothing could be scored' if f['encoders'] else 'No ground truth'}. {found}"
    if f["add_cm"] is None:
        return f"No keypoint was scored, because none was both in view and reported. {found}"
    return (
        f"ADD {number(f['add_cm'])} cm and worst error {number(f['worst_cm'])} cm, from {_scored(f)} keypoints a frame "
        f"in {f['frames_scored']} of {f['frames']} frames. Of the keypoints in view"
        f"{' that rest on no encoder' * f['encoders']}, {percent(f['reported'])} were reported."
    )


def caveat(figures: dict[str, Any], model: str) -> str:
    """Why a part of the result, or all of it, was not scored. It is empty if there is no such reason."""
    if figures["encoders"]:
        return "The truth comes from the encoders too, so no angle or keypoint that rests on one was scored."
    if figures["frames_scored"]:
        return ""
    return (
        f"No ground truth for {model}: that needs its links and the camera on TF, or joint states and "
        f"--truth-calibration. See also --prefix and --time-offset. {figures['no_truth']}"
    ).strip()


def _comparison(title: str, rows: Sequence[tuple[str, dict[str, Any]]]) -> Table:
    table = [
        [
            title,
            "frames",
            "scored",
            "ADD cm",
            "std",
            "worst",
            "reported",
            *(f"<{key}" for key in rows[0][1]["map"]),
            "AUC",
            "PCK 5px",
            "limb cm",
        ]
    ]
    for name, row in rows:
        table.append(
            [
                name,
                str(row["frames"]),
                str(row["frames_scored"]),
            ]
            + [number(row[key]) for key in ("add_cm", "add_std_cm", "worst_cm")]
            + [percent(share) for share in (row["reported"], *row["map"].values(), row["add_auc"], row["pck"]["5px"])]
            + [number(row["limb_error_cm"])]
        )
    return table


def tables(figures: dict[str, Any]) -> list[Table]:
    """Accuracy by recording and by stage, then the other figures."""
    rows = [(row["source"], row) for row in figures["recordings"]]
    found = [_comparison("recording", rows + [("all", figures)] * (len(rows) > 1))] if figures["frames_scored"] else []
    if figures["frames_scored"] and len(figures["stages"]) > 1:
        found.append(_comparison("stage", list(figures["stages"].items())))
    f, latency = figures, figures["latency_ms"]
    rest = [
        ["figure", "value"],
        ["frames (without truth, bad)", f"{f['frames']} ({f['frames_without_truth']}, {f['bad_frames']})"],
        ["detection rate", percent(f["detection_rate"])],
        ["jitter, fit residual (mm)", f"{number(f['jitter_mm'])}, {number(f['residual_mm'])}"],
        ["latency median, 99% (ms)", f"{number(latency['median'], 1)}, {number(latency['p99'], 1)}"],
        ["frames a second, start-up included", number(f["frames_per_second"], 1)],
    ]
    if f["frames_scored"]:
        rest += [
            ["keypoints scored in a frame", _scored(f)],
            ["reported keypoints over 5 cm off", percent(f["over_5cm"])],
            ["errors within their 95% bounds", percent(f["within_bounds"])],
            ["ADD of static, moving keypoints (cm)", f"{number(f['static_add_cm'])}, {number(f['moving_add_cm'])}"],
            ["pixel error (px)", number(f["pixel_error"])],
            ["angle error (deg), angles reported", f"{number(f['angle_error_deg'])}, {percent(f['angles_reported'])}"],
            ["base error (cm, deg)", f"{number(f['base_error_cm'])}, {number(f['base_error_deg'])}"],
        ]
    for recording in figures["recordings"]:
        for name, errors in recording["cameras"].items():
            values = f"{number(errors['position_error_cm'])}, {number(errors['rotation_error_deg'])}"
            rest.append([f"{name}'s pose error at the end (cm, deg)", values])
    return [*found, rest]


def angles(figures: dict[str, Any]) -> Table:
    """Each revolute joint's errors, and the commonest reason why it was not known."""
    table = [["joint", "mean error (deg)", "worst (deg)", "within its bound", "reported", "usual reason if not"]]
    for name, angle in figures["per_angle"].items():
        counts = {reason: parts[name] for reason, parts in figures["not_known"].items() if name in parts}
        errors = [number(angle[key]) for key in ("error_deg", "worst_deg")]
        shares = [percent(angle[key]) for key in ("within_bounds", "reported")]
        table.append([name, *errors, *shares, max(counts, key=counts.__getitem__, default="-")])
    return table


def reasons(figures: dict[str, Any], most_names: int | None = None) -> Table:
    """Why results were missing: the reason, what was missing in which share of the frames, and the advice."""
    missing = {reason: {"the whole pose": count} for reason, count in figures["no_pose"].items()}
    for reason, parts in figures["not_known"].items():
        missing[reason] = missing.get(reason, {}) | parts
    table = [["reason", "not known (share of the frames)", "what it means, and what to do"]]
    for reason, parts in missing.items():
        listed = [f"{name} ({percent(count / figures['frames'])})" for name, count in parts.items()]
        more = len(listed[most_names:]) if most_names else 0
        table.append([reason, ", ".join(listed[:most_names]) + f" and {more} more" * bool(more), Reason(reason).advice])
    return table


def for_terminal(figures: dict[str, Any], model: str) -> str:
    """The tables, what their abbreviations mean, the reasons and the caveat."""
    terms = [f"{term}: {TERMS[term]}." for term in _IN_TERMINAL if figures["frames_scored"]]
    why = [f"Not known: {parts}\n  {reason}: {advice}." for reason, parts, advice in reasons(figures, 6)[1:]]
    parts = [*map(layout, tables(figures)), "\n".join(terms), "\n".join(why), caveat(figures, model)]
    return "\n\n".join(filter(None, parts))


def layout(table: Table) -> str:
    """Columns lined up."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])

"""The figures as tables, for the terminal and the report."""

from collections.abc import Sequence
from typing import Any

from dspdh_ros.reasons import Reason

Table = list[list[str]]


def number(value: float | None, digits: int = 2) -> str:
    """A figure, or a dash for none."""
    return "-" if value is None else f"{value:.{digits}f}"


def percent(value: float | None) -> str:
    """A share."""
    return "-" if value is None else f"{100 * value:.1f}%"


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
            ["reported joints over 5 cm off", percent(f["over_5cm"])],
            ["errors within their 95% bounds", percent(f["within_bounds"])],
            ["ADD of static, moving joints (cm)", f"{number(f['static_add_cm'])}, {number(f['moving_add_cm'])}"],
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


def for_terminal(figures: dict[str, Any]) -> str:
    """The tables, and then the reasons."""
    why = [f"Not known: {parts}\n  {reason}: {advice}." for reason, parts, advice in reasons(figures, 6)[1:]]
    return "\n\n".join([*map(layout, tables(figures)), *["\n".join(why)] * bool(why)])


def layout(table: Table) -> str:
    """Columns lined up."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])

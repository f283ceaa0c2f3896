"""A run's loss and validation error, as a table and a picture."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

from dspdh_ros.atomic import atomic_path

_LABELS = {"loss": "training loss", "validation_cm": "validation ADD (cm)"}


def write_curves(folder: Path, curve: list[dict[str, float]]) -> None:
    """Write `curves.csv` and `curves.png`."""
    with atomic_path(folder / "curves.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(curve[0]))
        writer.writeheader()
        writer.writerows(curve)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, 2), _LABELS.items(), strict=True):
        axes.semilogy([row["frames"] for row in curve], [row[key] for row in curve], marker=".")
        axes.set(xlabel="frames", ylabel=label)
        axes.grid(which="both", alpha=0.3)
    with atomic_path(folder / "curves.png") as draft:
        figure.savefig(draft)

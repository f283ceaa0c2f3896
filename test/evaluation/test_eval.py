import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import csv_points, dspdh, read_csv

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAME = "<img src=x onerror=document.title='run'><!--"


@pytest.fixture(scope="module")
def results(bag, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    source = shutil.copytree(bag, folder / NAME)
    assert dspdh("eval", source, "--stages", "--json", folder / "out.json", "--report", folder / "report.html") == 0
    return folder, json.loads((folder / "out.json").read_text())


@pytest.mark.slow
def test_an_independent_scoring_of_the_csv_gives_the_same_add(results, bag, film, tmp_path):
    studio, moments = film
    assert dspdh("run", bag, "--csv", tmp_path / "out.csv") == 0
    truth = np.array([studio.world.keypoints(moment.scene)[:16] for moment in moments])
    distances = np.linalg.norm(csv_points(read_csv(tmp_path / "out.csv"), studio.robot.names) - truth, axis=2)
    assert results[1]["add_cm"] == pytest.approx(100 * np.nanmean(distances), abs=1e-4)


def test_each_stage_improves_on_the_one_before(results):
    add = {name: stage["add_cm"] for name, stage in results[1]["stages"].items()}
    assert add["baseline"] > add["argmax"] > add["centroid"] > add["fit"] > add["refinement"] > 0.8 * add["tracking"]


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.slow
def test_the_report_draws_itself_in_a_browser_and_keeps_names_as_text(results, tmp_path):
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
        "--disable-quic",
    ]
    flags = [
        "--headless",
        "--disable-gpu",
        *quiet,
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command = [BROWSER, *flags, "--dump-dom", (results[0] / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    shown = page.partition("<script")[0]
    assert 'data-ready="true"' in shown and f"ADD {results[1]['add_cm']:.2f} cm" in shown
    assert shown.count('<img src="data:image/jpeg') == 18 and shown.count("<rect") >= 16
    assert "&lt;img src=x" in shown and "<img src=x" not in shown
    assert not re.search(r"https?://", page)


@pytest.mark.slow
def test_fail_above_sets_the_exit_code_and_silence_does_not_pass(bag):
    assert dspdh("eval", bag, "--fail-above", 1) == 0
    assert dspdh("eval", bag, "--fail-above", 0.01) == 1
    assert dspdh("eval", bag, "--fail-above", 1, "--workspace", 5, 5, 5, 6, 6, 6) == 1


@pytest.mark.slow
def test_without_truth_it_still_reports_what_it_can(bag, tmp_path, capsys):
    assert (
        dspdh("eval", bag, "--prefix", "other/", "--json", tmp_path / "out.json", "--report", tmp_path / "r.html") == 0
    )
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["add_cm"] is None and figures["frames_without_truth"] == 30 and figures["detection_rate"] == 1
    assert (
        0 < figures["jitter_mm"] < 5 and 0 < figures["residual_mm"] < 6 and "No ground truth" in capsys.readouterr().out
    )


@pytest.mark.slow
def test_several_bags_are_pooled_across_processes(bag, results, tmp_path):
    assert dspdh("eval", *[bag] * 12, "--json", tmp_path / "out.json") == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["frames"] == 360 and figures["add_cm"] == pytest.approx(results[1]["add_cm"], rel=0.02)

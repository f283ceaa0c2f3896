import json
import re
import shutil

import numpy as np
import pytest
from browser import BROKEN_WORDS, MARKUP, open_page
from support import ROOT, camera_yaml, csv_points, dspdh, read_csv

from dspdh_ros.reasons import Reason


@pytest.fixture(scope="module")
def results(bag, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    source = shutil.copytree(bag, folder / MARKUP)
    assert dspdh("eval", source, "--stages", "--json", folder / "out.json", "--report", folder / "report.html") == 0
    return folder, json.loads((folder / "out.json").read_text())


@pytest.mark.slow
def test_an_independent_scoring_of_the_csv_gives_the_same_add(results, bag, film, tmp_path):
    simulator, moments = film
    assert dspdh("run", bag, "--csv", tmp_path / "out.csv") == 0
    truth = np.array([simulator.world.keypoints(moment.scene)[:16] for moment in moments])
    distances = np.linalg.norm(csv_points(read_csv(tmp_path / "out.csv"), simulator.robot.names) - truth, axis=2)
    assert results[1]["add_cm"] == pytest.approx(100 * np.nanmean(distances), abs=1e-4)


def test_each_stage_improves_on_the_one_before(results):
    add = {name: stage["add_cm"] for name, stage in results[1]["stages"].items()}
    assert add["baseline"] > add["argmax"] > add["centroid"] > add["fit"] > add["refinement"] > 0.8 * add["tracking"]


@pytest.mark.slow
def test_the_report_draws_itself_in_a_browser_and_keeps_names_as_text(results):
    folder, figures = results
    with open_page((folder / "report.html").as_uri()) as page:
        headline = f"ADD {figures['add_cm']:.2f} cm and worst error {figures['worst_cm']:.2f} cm"
        assert headline in page.inner_text(".headline") and MARKUP in page.inner_text(".tables")
        assert page.locator("img").count() == 18 and page.locator(".keypoints .bar").count() == 16
        assert page.locator(".angles tr").count() == 1 + len(figures["per_angle"])
        assert Reason.NOT_OBSERVABLE.advice in page.inner_text(".reasons")


@pytest.mark.slow
def test_the_report_can_be_read_at_every_width_and_explains_its_terms(results):
    with open_page((results[0] / "report.html").as_uri()) as page:
        for width in (1280, 960, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("new Promise(requestAnimationFrame)")  # by then, the page has been told of its new size
            assert not page.locator("article").evaluate(BROKEN_WORDS)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for chart in ("curve", "errors", "reported"):
                box, last = (page.locator(f".{chart}{part}").last.bounding_box() for part in ("", " .tick"))
                assert last["height"] >= 12 and box["width"] / 2 < last["x"] - box["x"] < box["width"]
            assert page.locator("img").first.bounding_box()["width"] > 300
        assert {"ADD", "AUC", "PCK", "keypoint", "joint"} <= set(page.locator("dt").all_inner_texts())
        assert "joint" not in page.inner_text(".headline") + page.inner_text(".scored")


@pytest.mark.slow
def test_with_encoders_the_report_says_how_little_was_scored_and_keeps_like_named_recordings_apart(tmp_path, capsys):
    bags, model = [tmp_path / folder / "bag" for folder in "ab"], ["--model", "xarm7"]
    for bag, frames in zip(bags, (4, 7), strict=True):
        bag.parent.mkdir()
        assert dspdh("simulate", *model, "--sensor", "kinect1_qvga", "--seed", 2, "--frames", frames, "--out", bag) == 0
    assert dspdh("eval", *bags, *model, "--encoders", "--report", tmp_path / "report.html") == 0
    with open_page((tmp_path / "report.html").as_uri()) as page:
        assert "from 2 of 6 keypoints" in page.inner_text(".headline")
        assert "encoders" in page.inner_text(".caveats") and page.inner_text(".caveats") in capsys.readouterr().out
        assert page.inner_text(".keypoints").count("not scored") == 4
        page.locator(".recording").select_option(index=1)
        page.locator(".errors .tick", has_text="5").click()
        assert page.inner_text(".moment").startswith(f"{bags[1]}, frame 5:")
        errors = [float(error) for error in re.findall(r"mean error (\S+) cm", page.inner_text(".worst"))]
        assert len(errors) == 6 and errors == sorted(errors, reverse=True)


@pytest.mark.slow
def test_every_robot_of_a_cell_is_in_the_report_and_has_its_reasons_in_the_terminal(tmp_path, capsys):
    cell, bag, out = ROOT / "config/cells/two_by_two.yaml", tmp_path / "bag", tmp_path / "out.json"
    assert dspdh("simulate", "--cell", cell, "--frames", 8, "--out", bag) == 0
    assert dspdh("eval", bag, "--cell", cell, "--json", out, "--report", tmp_path / "report.html") == 0
    assert capsys.readouterr().out.count(f"not_observable: {Reason.NOT_OBSERVABLE.advice}") == 2
    with open_page((tmp_path / "report.html").as_uri()) as page:
        robots = json.loads(out.read_text())["robots"].items()
        for article, (name, figures) in zip(page.locator("article").all(), robots, strict=True):
            assert name in article.locator("h1").inner_text() and article.locator("img").count() == 18
            assert f"worst error {figures['worst_cm']:.2f} cm" in article.locator(".headline").inner_text()
        page.locator(".scrub").last.fill("3")
        assert [text.split(":")[0] for text in page.locator(".moment").all_inner_texts()] == [
            "bag, frame 0",
            "bag, frame 6",
        ]
        page.locator(".errors .tick", has_text="10").last.click()
        assert page.locator(".moment").last.inner_text().startswith("bag, frame 10:")


@pytest.mark.slow
def test_fail_above_sets_the_exit_code_and_silence_does_not_pass(bag):
    assert dspdh("eval", bag, "--fail-above", 1) == 0
    assert dspdh("eval", bag, "--fail-above", 0.01) == 1
    assert dspdh("eval", bag, "--fail-above", 1, "--workspace", 5, 5, 5, 6, 6, 6) == 1


@pytest.mark.slow
def test_without_truth_it_still_reports_what_it_can(film, tmp_path, capsys):
    for number, moment in enumerate(film[1]):
        np.save(tmp_path / f"{number}.npy", moment.depth)
    (tmp_path / "camera.yaml").write_text(camera_yaml(film[0].camera))
    reading = "--camera", tmp_path / "camera.yaml", "--fps", 30
    assert dspdh("eval", tmp_path, *reading, "--json", tmp_path / "out.json", "--report", tmp_path / "r.html") == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["add_cm"] is None and figures["frames_without_truth"] == 30 and figures["detection_rate"] == 1
    assert (
        0 < figures["jitter_mm"] < 5 and 0 < figures["residual_mm"] < 6 and "No ground truth" in capsys.readouterr().out
    )
    with open_page((tmp_path / "r.html").as_uri()) as page:
        assert "No ground truth" in page.inner_text(".headline") and "not_observable" in page.inner_text(".reasons")
        assert "--truth-calibration" in page.inner_text(".caveats") and "fit residual" in page.inner_text(".worst")


@pytest.mark.slow
def test_several_bags_are_pooled_across_processes(bag, results, tmp_path):
    assert dspdh("eval", *[bag] * 12, "--json", tmp_path / "out.json") == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["frames"] == 360 and figures["add_cm"] == pytest.approx(results[1]["add_cm"], rel=0.02)

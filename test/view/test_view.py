import io
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from browser import MARKUP, open_page
from PIL import Image
from support import dspdh

from dspdh_ros import Cell, Status
from dspdh_ros.errors import DspdhError
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.frames import Frame, Origin
from dspdh_ros.settings import ViewSettings
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.view import Viewer
from dspdh_ros.view.snapshots import History, take_snapshot

ANY_PORT = ViewSettings(view=True, view_port=0)


@pytest.fixture
def tracked(xarm_estimator, xarm7):
    """A pipeline, and its outcome for the last of a few small images."""
    pipeline, simulator = Pipeline(Cell.of(xarm_estimator)), Simulator(xarm7, "kinect1_qvga", seed=2)
    for moment in simulator.film("moving", 4):
        outcome = pipeline.step(Frame(Origin(round(moment.seconds * 1e9)), moment.depth, simulator.camera))
    assert outcome.poses[0].known.all()
    return pipeline, outcome


def live_viewer(pipeline, settings=ANY_PORT):
    pytest.importorskip("viser")
    return closing(Viewer(settings, pipeline.cell, pipeline.monitor, live=True))


def colours(page):
    """How many pixels of the scene are amber like the robot, red like the clearance, and grey like the cloud."""
    page.add_style_tag(content=".mantine-Notification-root { display: none }")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    r, g, b = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :550].T
    return ((r - b > 70) & (g - b > 50)).sum(), ((r - g > 100) & (r - b > 100)).sum(), ((b > 70) & (b >= r)).sum()


def test_a_long_recording_is_thinned_evenly_to_the_budget(tracked):
    pipeline, outcome = tracked
    first = take_snapshot(pipeline.cell, pipeline.monitor, outcome, None)
    assert first.size > first.clouds[0].depth.nbytes and first.clouds[0].depth.base is None
    history = History(budget=50 * first.size)
    for number in range(1000):
        history.add(first._replace(number=number, seconds=number / 30))
        assert len(history.kept) <= 50
    assert [kept.number for kept in history.kept] == list(range(0, 1000, 32))
    assert history.at("number", 100).number == 96 and history.at("seconds", 10).number == 288


def test_without_viser_one_line_says_what_to_install(bag, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "viser", None)
    assert dspdh("run", bag, "--view", "--csv", tmp_path / "a.csv") == 2
    assert capsys.readouterr().err.endswith("dspdh: the 3D view needs viser: install dspdh_ros[view]\n")
    assert not list(tmp_path.iterdir())


def test_it_listens_on_loopback_passes_over_a_taken_port_and_frees_its_own(tracked, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with live_viewer(tracked[0], ViewSettings(view_port=taken.getsockname()[1])) as viewer:
            port = viewer.server.get_port()
            assert viewer.url == f"http://127.0.0.1:{port}" and port > taken.getsockname()[1] and not viewer.watched
        socket.create_server(("127.0.0.1", port)).close()
    assert not capsys.readouterr().out


def test_an_empty_host_is_refused_and_not_taken_for_every_address(tracked):
    with pytest.raises(DspdhError, match="cannot listen on ''"):
        live_viewer(tracked[0], ViewSettings(view_host=""))


@pytest.mark.slow
def test_the_live_page_shows_the_scene_keeps_names_as_text_and_clears_when_images_stop(tracked):
    pipeline, outcome = tracked
    cell, pose = pipeline.cell, outcome.poses[0]
    cell.robots, cell.camera_names = [replace(cell.robots[0], name=MARKUP)], (MARKUP,)
    missing = {MARKUP: Reason.HIDDEN}
    pose = replace(pose, joint_names=(*pose.joint_names[:-1], MARKUP), missing=missing)
    outcome = outcome._replace(poses=[pose], warnings=[{"encoder": f"{MARKUP} disagrees"}])
    tip = pose.keypoints[-1]
    outcome.look.clearances = [Clearance(0.5, "", MARKUP, tip, tip - (0, 0.5, 0), 0.5, "seen")]
    with live_viewer(pipeline) as viewer, open_page(viewer.url) as page:
        page.get_by_text("Waiting for images").wait_for()
        viewer.add(outcome)
        page.get_by_text(f"{MARKUP}: 6/6 keypoints").wait_for()
        shown = page.inner_text("body")
        assert viewer.watched and not page.locator("img[src=x]").count() and page.title() != "run"
        assert f"clearance 0.50 m, from {MARKUP} to something seen" in shown and f"{MARKUP} disagrees" in shown
        assert f"Joints of {MARKUP}" in shown and f"{MARKUP}\thidden" in shown
        assert f"joint4\t{np.degrees(pose.joint_positions[3]):+.1f} deg" in shown
        amber, red, grey = colours(page)
        assert amber > 300 and red > 100 and grey > 5000

        viewer.add(pipeline.nothing(outcome.frame, 0, Status.NO_ROBOT, Reason.NO_IMAGES))
        page.get_by_text("no_images: no image of").wait_for()
        assert "0.50 m" not in page.inner_text("body") and colours(page)[:2] == (0, 0)


@pytest.mark.slow
def test_a_run_writes_its_files_and_can_then_be_played_and_scrubbed_until_ctrl_c(tmp_path):
    pytest.importorskip("viser")
    bag, table, model = tmp_path / "bag", tmp_path / "a.csv", ["--model", "xarm7"]
    assert (
        dspdh("simulate", *model, "--sensor", "kinect1_qvga", "--seed", 2, "--fps", 2, "--frames", 8, "--out", bag) == 0
    )
    command = [sys.executable, "-m", "dspdh_ros", "run", bag, *model, "--csv", table, "--view", "--view-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            url = next(found[1] for line in run.stderr if (found := re.search(r"view stays at (\S+)", line)))
            assert len(table.read_text().splitlines()) == 9
            with open_page(url, height=400) as page:
                first = page.get_by_text("Stamp ").inner_text()
                page.get_by_text(first).wait_for(state="detached")
                page.get_by_label("Play").uncheck()
                for number in (7, 2, 5):
                    page.locator(".mantine-NumberInput-input").first.fill(str(number))
                    page.get_by_text(f"Stamp {1_700_000_000 + number / 2:.3f} s").wait_for()
                page.wait_for_timeout(1200)
                assert "Stamp 1700000002.500 s" in page.inner_text("body")
            run.send_signal(signal.SIGINT)
            assert run.communicate(timeout=60)[0].startswith("8 frames") and run.returncode == 0
        finally:
            run.kill()

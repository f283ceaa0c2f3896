import io
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from browser import BROKEN_WORDS, MARKUP, open_page
from PIL import Image
from support import ROOT, dspdh

from dspdh_ros import Cell, Status
from dspdh_ros.errors import DspdhError, FrameError
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin
from dspdh_ros.settings import ViewSettings
from dspdh_ros.simulation.cell import CellSimulator
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.view import Viewer, panel
from dspdh_ros.view.playback import Playback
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


def viewer_of(pipeline, settings=ANY_PORT, live=True):
    pytest.importorskip("viser")
    viewer = Viewer(settings, pipeline.cell, live)
    viewer.follow(pipeline)
    return closing(viewer)


def colours(page):
    """How many pixels of the scene are amber like the robot, red like the clearance, and grey like the cloud."""
    page.add_style_tag(content=".mantine-Notification-root { display: none }")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    r, g, b = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :550].T
    return ((r - b > 70) & (g - b > 50)).sum(), ((r - g > 100) & (r - b > 100)).sum(), ((b > 70) & (b >= r)).sum()


def test_a_long_recording_is_thinned_evenly_to_the_budget(tracked):
    pipeline, outcome = tracked
    first = take_snapshot(pipeline, outcome, None)
    assert first.size > first.clouds[0].depth.nbytes and first.clouds[0].depth.base is None
    history = History(budget=50 * first.size)
    for number in range(1000):
        history.add(first._replace(number=number, seconds=number / 30))
        assert len(history.kept) <= 50
    assert [kept.number for kept in history.kept] == list(range(0, 1000, 32))
    assert history.at("number", 100).number == 96 and history.at("seconds", 10).number == 288
    assert history.at("number", 999).number == history.at("seconds", 40).number == 999


def test_play_rests_on_the_last_image_before_it_starts_again(tracked):
    pipeline, outcome = tracked
    first = take_snapshot(pipeline, outcome, None)
    with viewer_of(pipeline, live=False) as viewer:
        playback = Playback(viewer.server.gui, lambda: None)  # one that no thread advances
        for number in range(4):
            playback.history.add(first._replace(number=number, seconds=number / 2))
        playback.complete = True
        assert [playback.advance(0.25).number for _ in range(12)] == [0, 1, 1, 2, 2, 3, 3, 3, 3, 3, 0, 0]
        assert [playback.advance(5).number for _ in range(3)] == [3, 0, 3]


def test_each_reason_comes_with_its_advice_and_a_bad_image_with_its_fault(tracked):
    pipeline, outcome = tracked
    outcome = outcome._replace(poses=[replace(outcome.poses[0], missing={"link7": Reason.HIDDEN})])
    shown = unescape(panel.status(pipeline.cell, take_snapshot(pipeline, outcome, None), False))
    assert Reason.HIDDEN.advice in shown and Reason.NO_SCENE.advice in shown
    bad = pipeline.step(BadFrame(outcome.frame.origin, FrameError("encoding", MARKUP)))
    shown = panel.status(pipeline.cell, take_snapshot(pipeline, bad, None), False)
    assert MARKUP in unescape(shown) and MARKUP not in shown and "no_scene" not in shown


def test_without_viser_one_line_says_what_to_install(bag, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "viser", None)
    assert dspdh("run", bag, "--view", "--csv", tmp_path / "a.csv") == 2
    assert capsys.readouterr().err.endswith("dspdh: the 3D view needs viser: install dspdh_ros[view]\n")
    assert not list(tmp_path.iterdir())


def test_it_listens_on_loopback_passes_over_a_taken_port_and_frees_its_own(tracked, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with viewer_of(tracked[0], ViewSettings(view_port=taken.getsockname()[1])) as viewer:
            port = viewer.server.get_port()
            assert viewer.url == f"http://127.0.0.1:{port}" and port > taken.getsockname()[1] and not viewer.watched
        socket.create_server(("127.0.0.1", port)).close()
    assert not capsys.readouterr().out


def test_an_empty_host_is_refused_and_not_taken_for_every_address(tracked):
    with pytest.raises(DspdhError, match="cannot listen on ''"):
        viewer_of(tracked[0], ViewSettings(view_host=""))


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
    with viewer_of(pipeline) as viewer, open_page(viewer.url) as page:
        page.get_by_text("Waiting for images").wait_for()
        viewer.add(outcome)
        page.get_by_text(f"{MARKUP}: 6/6 keypoints").wait_for()
        shown = page.inner_text("body")
        assert viewer.watched and not page.locator("img[src=x]").count() and page.title() == "dspdh 3D view"
        assert f"clearance 0.50 m, from {MARKUP} to something seen" in shown and f"{MARKUP} disagrees" in shown
        assert f"Joints of {MARKUP}" in shown and f"{MARKUP}\thidden" in shown
        assert f"joint4\t{np.degrees(pose.joint_positions[3]):+.1f} deg" in shown
        amber, red, grey = colours(page)
        assert amber > 300 and red > 100 and grey > 5000

        viewer.add(pipeline.nothing(outcome.frame, 0, Status.NO_ROBOT, Reason.NO_IMAGES))
        page.get_by_text("no_images: no image of").wait_for()
        assert "0.50 m" not in page.inner_text("body") and colours(page)[:2] == (0, 0)

        frozen = pipeline.nothing(outcome.frame, 0, Status.BAD_FRAME, Reason.FROZEN)
        viewer.add(frozen)
        page.get_by_text("frozen: ").wait_for()
        viewer.silence(f"no images on {MARKUP}")
        page.get_by_text(f"no images on {MARKUP}").wait_for()
        assert "frozen" not in page.inner_text("body") and not page.locator("img[src=x]").count()
        viewer.follow(None)
        viewer.add(frozen)
        page.get_by_text("The node is not active").wait_for()
        assert "no_images" not in page.inner_text("body")


@pytest.mark.slow
def test_in_a_cell_the_robots_show_through_the_clouds_and_everything_is_named():
    cell = Cell(ROOT / "config/cells/two_by_two.yaml")
    pipeline, simulator = Pipeline(cell), CellSimulator(cell.robots, ["kinect2"] * 2, [30, 30], 0)
    with viewer_of(pipeline) as viewer, open_page(viewer.url) as page:
        snapshot = None
        for number in range(20):
            moment, camera = simulator.shoot(number // 2 / 30, number % 2), simulator.cameras[number % 2]
            frame = Frame(Origin(round(moment.seconds * 1e9)), moment.depth, camera)
            snapshot = take_snapshot(pipeline, pipeline.step(frame, (), number % 2), snapshot)
        page.get_by_text("Waiting for images").wait_for()
        amber = []
        for stamp, clouds in enumerate((snapshot.clouds, [None, None])):
            viewer.show(snapshot._replace(stamp=stamp, clouds=clouds))
            page.get_by_text(f"Stamp {stamp:.3f}").wait_for()
            amber.append(colours(page)[0])
        assert amber[0] > 0.8 * amber[1] > 200
        names = ("meshes/name0", "meshes/name1", "cameras/0/name", "cameras/1/name")
        labels = [viewer.server.scene.get_handle_by_name(f"/cell/{name}") for name in names]
        assert [label.text for label in labels if label.visible] == ["left", "right", "camera: front", "camera: side"]


@pytest.mark.slow
def test_on_a_phone_the_panel_leaves_the_scene_free_and_breaks_no_word(estimator, film):
    pipeline, (simulator, moments) = Pipeline(Cell.of(estimator)), film
    outcome = pipeline.step(Frame(Origin(0), moments[0].depth, simulator.camera))
    with viewer_of(pipeline) as viewer, open_page(viewer.url, height=400) as page:
        page.get_by_text("Waiting for images").wait_for()
        viewer.show(take_snapshot(pipeline, outcome, None))
        for width in (900, 390):
            page.set_viewport_size({"width": width, "height": 400})
            page.get_by_role("cell", name="r_gripper_l_finger_joint").wait_for()
            assert not page.locator("table").evaluate(BROKEN_WORDS)
        page.wait_for_function("document.querySelector('canvas').getBoundingClientRect().bottom === 200")
        assert page.get_by_text("dspdh", exact=True).bounding_box()["y"] > 200
        page.get_by_text("dspdh", exact=True).click()
        page.wait_for_function("document.querySelector('canvas').getBoundingClientRect().bottom === 400")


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
                box = page.locator(".mantine-TextInput-input:visible")
                box.click()
                page.get_by_text(page.get_by_text("Stamp ").inner_text()).wait_for(state="detached")  # it plays on
                for typed, number in (("3", 3), ("99", 7), ("2", 2), ("05", 5)):
                    box.clear()
                    box.press_sequentially(typed, delay=100)
                    page.get_by_label("Play").and_(page.locator(":not(:checked)")).wait_for()
                    page.get_by_text(f"Stamp {1_700_000_000 + number / 2:.3f} s, image {number}").wait_for()
                page.wait_for_timeout(1200)
                assert "Stamp 1700000002.500 s" in page.inner_text("body")
                lost = page.get_by_text("dspdh has stopped")
                lost.wait_for(state="detached")
                run.send_signal(signal.SIGSTOP)  # like a pulled cable, it closes no connection
                lost.wait_for()
                run.send_signal(signal.SIGCONT)
                lost.wait_for(state="detached")
                run.send_signal(signal.SIGINT)
                lost.wait_for()
            assert run.communicate(timeout=60)[0].startswith("8 frames") and run.returncode == 0
        finally:
            run.kill()

"""The node's 3D page."""

import re

import pytest
from browser import open_page


@pytest.mark.slow
def test_the_page_follows_the_node_and_says_whether_the_camera_or_the_node_has_stopped(probe):
    pytest.importorskip("viser")
    node = probe.start("node", model="xarm7", view=True, view_port=0, stale_after=10.0)
    probe.wait(lambda: "Looking for" in node.log, "the node")
    with open_page(re.search(r"view is at (http://127\.0\.0\.1:\d+)", node.log)[1], height=400) as page:
        page.get_by_text("Waiting for images").wait_for()
        camera = probe.start("camera", model="xarm7", sensor="kinect1_qvga", rate=2.0)
        page.get_by_text(re.compile(r"xarm7: \d/6 keypoints")).wait_for()
        camera.stop()
        page.get_by_text("no_images: no image of xarm7").wait_for()
        page.get_by_text("no images on /depth").wait_for()
        probe.start("camera", model="xarm7", sensor="kinect1_qvga", rate=2.0)
        page.get_by_text(re.compile(r"xarm7: \d/6 keypoints")).wait_for()
        assert node.stop() == 0 and "Traceback" not in node.log
        page.get_by_text("dspdh has stopped").wait_for()
        assert "no_images" not in page.inner_text("body")

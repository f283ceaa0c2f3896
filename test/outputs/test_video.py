from contextlib import closing

import cv2
import numpy as np
import pytest

from dspdh_ros.outputs.video import Video


@pytest.mark.parametrize("name", ["a.mp4", "a.AVI"])
@pytest.mark.parametrize(("shapes", "fps"), [([(61, 81)], 2), ([(61, 81), (200, 100), (62, 82)], 10)])
def test_pictures_of_any_size_play_at_the_first_ones_size_and_in_their_colour(tmp_path, name, shapes, fps):
    with closing(Video(tmp_path / name)) as video:
        for number, shape in enumerate(shapes):
            video.write(np.full((*shape, 3), (200, 100, 30), np.uint8), number / 10)
    player = cv2.VideoCapture(str(tmp_path / name))
    assert player.get(cv2.CAP_PROP_FPS) == fps
    for _ in shapes:
        np.testing.assert_allclose(player.read()[1], np.full((62, 82, 3), (30, 100, 200)), atol=6)
    assert not player.grab()

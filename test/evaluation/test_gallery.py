import numpy as np

from dspdh_ros import Pose, Status
from dspdh_ros.evaluation.gallery import Gallery
from dspdh_ros.sensing.frames import Frame, Origin


def test_the_worst_frames_are_in_the_order_of_the_figure_that_they_state(estimator, film):
    simulator, moments = film
    frame = Frame(Origin(0), moments[0].depth, simulator.camera)
    pose, gallery, every = estimator.estimate(frame.depth, frame.camera), Gallery(estimator, 5), np.ones(16, bool)
    half_missed = np.where(np.arange(16) < 8, 0.002, np.nan)
    for number, errors in enumerate((np.full(16, 0.01), half_missed, np.full(16, 0.03))):
        gallery.add(number, frame, pose, pose.keypoints, errors, every)
    for number, unscored in enumerate((pose, Pose.unknown(estimator.robot, Status.NO_ROBOT)), 3):
        gallery.add(number, frame, unscored, None, np.full(16, np.nan), ~every)
    worst = gallery.result()[1]
    assert [case["frame"] for case in worst] == [2, 1, 0, 4, 3]
    assert [case["verdict"] for case in worst[:4]] == [
        "mean error 3.00 cm",
        "mean error 2.60 cm, counting 5 cm for the 8 of 16 keypoints not reported",
        "mean error 1.00 cm",
        "not scored; 16 of 16 keypoints not known",
    ]

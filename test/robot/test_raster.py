import numpy as np

from dspdh_ros import Camera
from dspdh_ros.geometry import look_at, rigid
from dspdh_ros.robot.mesh import SHAPES, Mesh
from dspdh_ros.robot.raster import render

CAMERA = Camera(64, 48, 50, 50, 31.5, 23.5)


def test_a_floor_that_passes_behind_the_camera_has_its_exact_depth():
    floor = Mesh.of(
        [(np.array([[-99, 1, -99], [99, 1, -99], [99, 1, 99], [-99, 1, 99]]), np.array([[0, 1, 2], [0, 2, 3]]))]
    )
    depth = render(floor, np.eye(4)[None], CAMERA).depth
    np.testing.assert_allclose(depth[25:], np.tile(50 / (np.arange(25, 48)[:, None] - 23.5), 64), rtol=1e-5)
    assert not depth[:24].any()


def test_the_nearer_shape_wins_whatever_the_order():
    near, far = (rigid(translation=(0, 0, z)) @ np.diag([size, size, size, 1]) for z, size in ((2, 0.2), (5, 1)))
    for order, winner in (([near, far], 0), ([far, near], 1)):
        image = render(Mesh.of(SHAPES), np.array(order), CAMERA, np.array([0, 0]))
        assert np.isclose(image.depth[24, 32], 1.8) and image.instance[24, 32] == winner
        assert (image.instance == winner).sum() == 12 * 12  # 0.2 m at 1.8 m is 5.6 pixels each way
        assert image.instance[0, 0] == -1


def test_parallel_and_serial_agree(baxter):
    poses = baxter.kinematics.forward(np.zeros(17), look_at(np.array([2.0, 1, 1]), np.zeros(3)))
    serial, parallel = (render(baxter.surface, poses, CAMERA, parallel=choice) for choice in (False, True))
    assert serial.depth.any()
    np.testing.assert_array_equal(serial.depth, parallel.depth)

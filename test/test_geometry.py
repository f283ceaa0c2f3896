import numpy as np
from scipy.spatial.transform import Rotation

from dspdh_ros.geometry import from_quaternion, quaternions


def test_quaternions_give_back_the_rotation_even_at_half_turns():
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3))
    transforms = from_quaternion(Rotation.concatenate([Rotation.random(200, 0), half_turns]).as_quat(), (1, 2, 3))
    np.testing.assert_allclose(from_quaternion(quaternions(transforms), (1, 2, 3)), transforms, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(quaternions(transforms), axis=1), 1)


def test_an_unknown_rotation_has_an_unknown_quaternion():
    assert np.isnan(quaternions(np.full((4, 4), np.nan))).all()

import numpy as np
import yourdfpy

from dspdh_ros.estimation.state import BIASES, State, StateSpace, advance, difference
from dspdh_ros.geometry import apply, rigid
from dspdh_ros.robot.kinematics import link_twists, point_jacobians
from dspdh_ros.robot.uris import resolve


def test_forward_kinematics_agree_with_an_independent_library(baxter, tmp_path):
    path = resolve("package://example-robot-data/robots/baxter_description/urdf/baxter.urdf", tmp_path)
    other = yourdfpy.URDF.load(str(path), load_meshes=False)
    kinematics = baxter.kinematics
    positions = kinematics.random_positions(np.random.default_rng(0))
    other.update_cfg(dict(zip(kinematics.variables, positions, strict=True)))
    np.testing.assert_allclose(
        kinematics.forward(positions), [other.get_transform(n) for n in kinematics.links], atol=1e-9
    )


def test_jacobians_agree_with_finite_differences(baxter):
    kinematics = baxter.kinematics
    space = StateSpace(baxter.kinematics)
    rng = np.random.default_rng(1)
    state = State(rigid((0.3, -1, 2), (0.1, 0.2, 2)), kinematics.random_positions(rng), np.zeros(BIASES))
    links = np.arange(len(kinematics.links))
    offsets = rng.normal(size=(len(kinematics.links), 3))
    poses = kinematics.forward(state.positions, state.base)
    jacobians = point_jacobians(link_twists(kinematics.tree, poses, len(state.positions)), links, apply(poses, offsets))
    for column, step in enumerate(1e-6 * np.eye(space.size)[: jacobians.shape[2]]):
        moved = advance(state, step)
        slope = (apply(kinematics.forward(moved.positions, moved.base), offsets) - apply(poses, offsets)) / 1e-6
        np.testing.assert_allclose(jacobians[..., column], slope, atol=1e-4)
        np.testing.assert_allclose(difference(state, moved), step, atol=1e-9)

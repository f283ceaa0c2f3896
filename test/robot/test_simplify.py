import numpy as np
import pytest
import trimesh

from dspdh_ros.robot.simplify import simplify


def simplified(mesh, tolerance):
    return trimesh.Trimesh(mesh.vertices, simplify(mesh.vertices, mesh.faces, tolerance))


def test_flat_faces_merge_and_corners_stay():
    box = simplified(trimesh.creation.box((0.1, 0.2, 0.3)).subdivide().subdivide().subdivide(), 1e-4)
    assert len(box.faces) == 12 and box.volume == pytest.approx(0.006)


@pytest.mark.parametrize("tolerance", [0.0005, 0.002])
def test_a_ball_stays_near_its_surface(tolerance):
    ball = simplified(trimesh.creation.icosphere(5, 0.1), tolerance)
    assert len(ball.faces) < 1 / tolerance
    assert np.linalg.norm(ball.triangles_center, axis=1).min() > 0.1 - 4 * tolerance


def test_an_open_sheet_keeps_its_rim():
    sheet = trimesh.Trimesh([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], [(0, 1, 2), (0, 2, 3)])
    sheet = simplified(sheet.subdivide().subdivide().subdivide(), 0.001)
    assert len(sheet.faces) == 2 and sheet.area == pytest.approx(1)

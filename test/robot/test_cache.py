import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh
from support import ROOT, write_arm

from dspdh_ros import DspdhError, resources
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.importer import import_robot


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def entries():
    return list((resources.cache() / "robots").iterdir())


def hand_length(robot):
    return np.ptp(robot.surface.pieces()[robot.kinematics.link("hand")][0][:, 0])


def test_a_cached_robot_is_the_same_and_needs_no_mesh_library(tmp_path):
    path = write_arm(tmp_path)
    cold, cached = load_robot(path), load_robot(path)
    assert (cached.keypoints, cached.kinematics.joints) == (cold.keypoints, cold.kinematics.joints)
    np.testing.assert_array_equal(cached.surface.triangles()[0], cold.surface.triangles()[0])
    code = f"import sys; from dspdh_ros.robot.cache import load_robot; load_robot({str(path)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, cwd=ROOT).stdout
    assert not {"trimesh", "torch"} & set(modules.split())


def test_a_changed_mesh_or_include_is_imported_anew(tmp_path):
    path = write_arm(tmp_path, '<xacro:include filename="hand.xacro"/>')
    for length, scale in ((0.3, 1), (0.2, 1), (0.2, 2)):
        trimesh.creation.box((length, 0.06, 0.06)).export(tmp_path / "hand.stl")
        (tmp_path / "hand.xacro").write_text(f'<robot><mesh filename="hand.stl" scale="{scale} 1 1"/></robot>')
        assert hand_length(load_robot(path)) == pytest.approx(length * scale)


def test_starts_at_the_same_time_leave_one_whole_entry(tmp_path, caplog):
    with ThreadPoolExecutor(3) as threads:
        robots = list(threads.map(load_robot, [write_arm(tmp_path)] * 3))
    assert len({robot.keypoints for robot in robots}) == len(entries()) == 1 and not caplog.text


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch, caplog):
    path = write_arm(tmp_path)
    names = load_robot(path).names
    (surface := entries()[0] / "surface.safetensors").write_bytes(b"cut")
    assert load_robot(path).names == names and surface.stat().st_size > 1000
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert load_robot(path).names == names and "Cannot cache arm" in caplog.text


def test_the_text_of_a_urdf_is_a_description(tmp_path):
    path = write_arm(tmp_path)
    assert load_robot(f'\n<?xml version="1.0"?>\n{path.read_text()}').keypoints == load_robot(path).keypoints
    with pytest.raises(DspdhError, match="cannot read the URDF text"):
        load_robot("<robot")


@pytest.mark.parametrize("name", ["panda", "ur5"])
def test_the_shipped_imports_are_current_and_carry_their_licence(name):
    shipped, fresh = load_robot(name), import_robot(name)
    assert not resources.cache().exists()
    assert (shipped.keypoints, shipped.licence) == (fresh.keypoints, fresh.licence)
    assert shipped.surface.areas().sum() == pytest.approx(fresh.surface.areas().sum(), rel=0.02)
    assert "Redistribution" in shipped.licence

"""What importing the package does to a process, and what the launch files need of theirs."""

import ast
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml
from support import ROOT

from dspdh_ros.ros import programs


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run(
        [sys.executable, *arguments], env=inherited | environment, capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("launch/*.py")), ids=lambda path: path.name)
def test_a_launch_file_imports_only_ros_and_what_a_bare_python_has(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ros = {element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    others = [module for module in modules if module.partition(".")[0] not in ros]
    result = python("-I", "-S", "-c", f"import {', '.join(others)}")
    assert "launch" in modules and result.returncode == 0, result.stderr


def test_the_rviz_layout_sets_the_flags_that_rviz_leaves_uninitialised():
    window = yaml.safe_load((ROOT / "config/dspdh.rviz").read_text())["Window Geometry"]
    assert (window["Hide Left Dock"], window["Hide Right Dock"]) == (False, False)


def test_a_library_that_does_not_load_is_the_error(tmp_path):
    (tmp_path / "coverage.py").touch()  # like an old one, it lacks what Numba uses
    result = python("-c", "from dspdh_ros import Estimator", PYTHONPATH=str(tmp_path))
    assert "module 'coverage' has no attribute" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("module", ["inference.runtime", "training.quantise"])
@pytest.mark.parametrize("chosen", [{}, {"ORT_DISABLE_TELEMETRY": "0"}], ids=["unset", "set"])
def test_telemetry_is_off_before_onnx_runtime_loads_unless_the_user_has_chosen(module, chosen):
    """The process ends as the import begins, so nothing is sent whatever the variable says."""
    code = f"""
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
import dspdh_ros.{module}
"""
    assert python("-c", code, **chosen).stdout.strip() == chosen.get("ORT_DISABLE_TELEMETRY", "1")


@pytest.mark.parametrize(
    ("distro", "own_file", "variable"),
    [
        ("jazzy", "other.xml", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("lyrical", "other.xml", "FASTDDS_DEFAULT_PROFILES_FILE"),
        ("jazzy", "DEFAULT_FASTRTPS_PROFILES.xml", ""),
        ("lyrical", "DEFAULT_FASTDDS_PROFILES.xml", ""),
    ],
)
def test_the_dds_profile_goes_by_the_names_of_the_release(tmp_path, monkeypatch, distro, own_file, variable):
    (tmp_path / own_file).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"ROS_DISTRO": distro})
    programs._use_dds_profile()
    assert "".join(os.environ.keys() - {"ROS_DISTRO", "PYTEST_CURRENT_TEST"}) == variable

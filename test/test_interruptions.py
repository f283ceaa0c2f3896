"""A command that cannot finish leaves the folder of its outputs as it was."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest
from support import dspdh

COMMAND = [sys.executable, "-m", "dspdh_ros"]


def run_with_room_for(size, *arguments):
    """The exit code and the error lines. A limit on a file's size fails a write as a full disk does."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
        timeout=300,
    )
    return result.returncode, [line for line in result.stderr.splitlines() if not line.startswith("Running on")]


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
@pytest.mark.slow
def test_a_video_that_does_not_fit_leaves_the_earlier_one(bag, tmp_path, name):
    arguments = ["run", bag, "--keypoints-only", "--video", tmp_path / name]
    assert dspdh(*arguments) == 0
    earlier = (tmp_path / name).read_bytes()
    for room in (len(earlier) // 3, len(earlier) - 1):  # among the frames, and in the index that ends the file
        assert run_with_room_for(room, *arguments) == (2, [f"dspdh: cannot write the video {name}: File too large"])
        assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_bytes() == earlier


@pytest.mark.parametrize(
    ("command", "room"),
    [("run", 1000), ("run", 50_000), ("simulate", 1_000_000)],
    ids=["on opening", "on closing", "on writing"],
)
@pytest.mark.slow
def test_a_bag_that_does_not_fit_gives_one_line(bag, tmp_path, command, room):
    assert dspdh("run", bag, "--keypoints-only") == 0  # so that the kernels are compiled and stored by now
    arguments = [bag, "--keypoints-only", "--bag"] if command == "run" else ["--raw", "--frames", 20, "--out"]
    code, (line,) = run_with_room_for(room, command, *arguments, tmp_path / "out")
    assert code == 2 and line.startswith("dspdh: cannot write the bag out: ") and not os.listdir(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_leaves_no_partial_folder(bag, tmp_path, number):
    with subprocess.Popen(
        [*COMMAND, "simulate", "--frames", "3000", "--out", tmp_path / "out"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and sum(f.stat().st_size for f in tmp_path.rglob("*.db3")) < 1e6:
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == 128 + number and not os.listdir(tmp_path)

import re
import subprocess
import sys

import pytest
from PIL import Image
from support import ROOT


@pytest.mark.slow
def test_the_demo_prints_its_error_and_writes_an_animation(tmp_path):
    command = [sys.executable, ROOT / "scripts/demo.py", "--seconds", "3", "--out", tmp_path / "demo.gif"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True).stdout
    assert float(re.search(r"Mean joint error (\S+) cm", printed)[1]) < 1
    assert Image.open(tmp_path / "demo.gif").n_frames > 1

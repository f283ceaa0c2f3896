import pytest

from dspdh_ros.ros.probe import Probe


@pytest.fixture
def probe():
    with Probe() as running:
        yield running

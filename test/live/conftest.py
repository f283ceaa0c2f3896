import pytest

from dspdh_ros.evaluation.probe import Probe


@pytest.fixture
def probe():
    with Probe() as running:
        yield running

import os
import signal

import pytest
from hypothesis import settings
from support import dspdh

from dspdh_ros import Estimator
from dspdh_ros.inference.model import Model
from dspdh_ros.simulation.simulator import Simulator

# Messages then check each field's type and range, as Humble's always do. It is read on import, and by every child.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
# A shell's background job ignores Ctrl-C, and so would the programs that the tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("fuzz", deadline=2000, database=None, max_examples=5000)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests' robots out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def baxter():
    return Model.load("baxter").robot


@pytest.fixture(scope="session")
def xarm7():
    return Model.load("xarm7").robot


@pytest.fixture(scope="session")
def estimators():
    return {name: Estimator(name, device="cpu") for name in ("baxter", "xarm7")}


@pytest.fixture
def estimator(estimators):
    return estimators["baxter"].fork()


@pytest.fixture
def xarm_estimator(estimators):
    return estimators["xarm7"].fork()


@pytest.fixture(scope="session")
def film(baxter):
    """A simulator, and 30 frames of Baxter at work."""
    simulator = Simulator(baxter, seed=10)
    return simulator, list(simulator.film("moving", 30))


@pytest.fixture(scope="session")
def bag(tmp_path_factory):
    """The frames of `film`, with ground truth."""
    path = tmp_path_factory.mktemp("bags") / "moving"
    assert dspdh("simulate", "--frames", 30, "--seed", 10, "--out", path) == 0
    return path

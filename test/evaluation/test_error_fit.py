import shutil

import numpy as np
import pytest
from support import ROOT, dspdh, errors

from dspdh_ros import Estimator
from dspdh_ros.errors import ModelError
from dspdh_ros.inference.model import Model
from dspdh_ros.simulation.simulator import Simulator


@pytest.fixture
def folder(tmp_path):
    """A model folder as the first release wrote them, with no error model."""
    return shutil.copytree(ROOT / "models/xarm7", tmp_path / "model", ignore=shutil.ignore_patterns("error_model.json"))


def finds_the_robot(folder):
    estimator = Estimator(folder)
    simulator = Simulator(estimator.robot, seed=2)
    moment = next(simulator.film("moving", 1))
    pose = estimator.estimate(moment.depth, simulator.camera)
    return pose.known.sum() >= 5 and (errors(pose, simulator, moment) < pose.uncertainty)[pose.known].all()


def test_a_model_without_an_error_model_opens_and_a_damaged_one_is_named(folder):
    assert finds_the_robot(folder)
    (folder / "error_model.json").write_text('{"depth_trust": 1')
    with pytest.raises(ModelError, match="dspdh fit"):
        Estimator(folder)


@pytest.mark.slow
def test_fit_writes_an_error_model_that_works(folder, capsys):
    assert dspdh("fit", folder, "--frames", 5) == 2 and "use more frames" in capsys.readouterr().err
    assert dspdh("fit", folder, "--frames", 80, "--seed", 3) == 0 and "peaks" in capsys.readouterr().out
    fitted = Model.load(folder).errors
    assert "--frames 80 --seed 3" in fitted.source
    assert np.all(np.diff(fitted.spreads(np.array([0.9, 0.6, 0.3]))) > 0) and finds_the_robot(folder)


@pytest.mark.parametrize("name", ["baxter", "xarm7"])
def test_each_shipped_model_names_the_command_that_fitted_its_error_model(name):
    errors = Model.load(name).errors
    assert errors.source.startswith(f"`dspdh fit {name} --frames")
    assert np.all(np.diff(errors.spreads(np.array([0.9, 0.6, 0.3]))) > 0)

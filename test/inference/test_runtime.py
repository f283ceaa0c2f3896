import json
import logging
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from support import ROOT

from dspdh_ros import Estimator
from dspdh_ros.detection.view import View
from dspdh_ros.errors import DeviceError, ModelError
from dspdh_ros.inference.folder import GRAPH, WEIGHTS
from dspdh_ros.inference.half import half_precision
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import CpuRuntime, open_runtime
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import EndToEndNetwork
from dspdh_ros.networks.runtime import half_network
from dspdh_ros.sensing.image import DepthImage

MODEL = Model.load("baxter")
HAS_GPU = torch.cuda.is_available() or "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.slow
def test_torch_onnx_and_both_half_precision_forms_agree(film):
    simulator, moments = film
    xyz = MODEL.layout.rays() * View().resample(DepthImage.of(moments[0].depth, simulator.camera), MODEL.layout.camera)
    exact = EndToEndNetwork(catalogue.load("compact", 23, MODEL.folder / WEIGHTS))
    half = onnxruntime.InferenceSession(
        half_precision(MODEL.folder / GRAPH, MODEL.shapes), providers=["CPUExecutionProvider"]
    )
    with torch.no_grad():
        results = [
            [x[0].contiguous().numpy() for x in net(torch.from_numpy(xyz[None]))]
            for net in (exact, half_network(MODEL))
        ]
    results += [CpuRuntime(MODEL, int8=False)(xyz), [x[0] for x in half.run(None, {"xyz": xyz[None]})]]
    wanted, *others = (decode(*maps, MODEL.layout).points[:16, 0] for maps in results)
    for points in others:
        assert np.linalg.norm(points - wanted, axis=1).mean() < 0.001


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_missing_gpu_is_an_error(device):
    with pytest.raises(DeviceError, match=f"device {device} is not available"):
        Estimator(device=device)


def test_auto_logs_its_choice(caplog):
    with caplog.at_level(logging.INFO, "dspdh_ros"):
        assert open_runtime(MODEL, "auto").device in caplog.text


@pytest.mark.parametrize("name", ["baxter", "xarm7"])
def test_shipped_models_are_small_and_carry_their_card_and_licence(name):
    folder = Model.load(name).folder
    assert sum(file.stat().st_size for file in folder.iterdir()) < 20e6
    assert "simulated frames" in (folder / "README.md").read_text("utf-8")
    assert "Redistribution" in (folder / "ROBOT_LICENSE").read_text("utf-8")


@pytest.mark.parametrize("name", ["manifest.json", "network.onnx", "kinematics.json", "surface.safetensors"])
def test_a_damaged_model_is_refused(tmp_path, name):
    folder = shutil.copytree(ROOT / "models/xarm7", tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(ModelError, match="damaged"):
        Model.load(folder)


def test_a_newer_or_unknown_model_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ModelError, match="upgrade"):
        Model.load(tmp_path)
    with pytest.raises(ModelError, match="baxter, panda, ur5, xarm7"):
        Model.load("baxtre")

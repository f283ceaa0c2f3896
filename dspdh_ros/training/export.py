"""Writing a model folder, with an ONNX graph that is checked against torch."""

import logging
import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from dspdh_ros.errors import ModelError
from dspdh_ros.inference.model import GRAPH, MANIFEST, WEIGHTS, Model
from dspdh_ros.inference.runtime import open_runtime
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import Deployed, Network
from dspdh_ros.robot.description import Robot
from dspdh_ros.simulation.scene import ELEVATIONS, World
from dspdh_ros.training.feed import Simulated

_OPSET, _IR_VERSION = 18, 8
"""Old enough for every ONNX Runtime that Python 3.10 can install."""
_TOLERANCE = 0.02
"""Of a heatmap's height. The graph's fp16 weights cost about a tenth of it."""


def export(network: Network, architecture: str, robot: Robot, history: list[str], folder: Path) -> float:
    """Write the model's files into `folder`; return the largest gap between ONNX's heatmaps and torch's."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        draft = Path(scratch)
        catalogue.write_weights(network, draft / WEIGHTS)
        reference, folded = (Deployed(catalogue.load(architecture, len(robot.keypoints), draft / WEIGHTS)) for _ in "ab")
        catalogue.fold_norms(folded)
        layout = network.layout
        frames = [layout.rays()[None] * shot.depth for shot in Simulated(World(robot), layout.camera).validation(3)]
        onnx.save(_graph(folded.eval(), torch.from_numpy(frames[0])), draft / GRAPH)
        model = Model(draft, robot, architecture, layout, history)
        model.write()
        runtime, gaps = open_runtime(Model.load(draft), "cpu"), []
        for xyz in frames:
            with torch.no_grad():
                wanted = [maps[0].numpy() for maps in reference(torch.from_numpy(xyz))]
            gaps += [abs(a - b).max() / max(1, abs(b).max()) for a, b in zip(runtime(xyz[0]), wanted, strict=True)]
        gap = float(np.max(gaps))
        if not gap < _TOLERANCE:
            raise ModelError(f"the ONNX graph differs from torch by {gap:.3g} of a peak, so it was not written")
        (draft / "README.md").write_text(_card(model), "utf-8")
        for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):  # no model without all files
            os.replace(file, folder / file.name)
    return gap


def _graph(network: Deployed, xyz: torch.Tensor) -> onnx.ModelProto:
    """An fp32 graph whose kernels are stored in fp16, behind Cast nodes that ONNX Runtime folds on loading."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network, (xyz,), input_names=["xyz"], output_names=["uv", "uz"], opset_version=_OPSET, verbose=False
        )
    assert program is not None
    model = program.model_proto
    graph, model.ir_version = model.graph, _IR_VERSION
    del graph.value_info[:]
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]  # stack traces, with the paths of the machine that exported
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in graph.initializer:
        if (name := tensor.name) in kernels:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model


def _card(model: Model) -> str:
    robot = model.robot
    helpers = [keypoint.name for keypoint in robot.keypoints if keypoint.helper]
    history = "\n".join(f"{number}. {step}" for number, step in enumerate(model.history, 1))
    preset = "" if model.architecture == "compact" else f" --preset {model.architecture}"
    return f"""# The `{robot.name}` model

| | |
|---|---|
| Network | `{model.architecture}` |
| Keypoints | {", ".join(f"`{name}`" for name in robot.names)} |
| Helpers, for the fit alone | {", ".join(f"`{name}`" for name in helpers) or "none"} |
| Working range | {robot.camera_distance[0]} to {robot.camera_distance[1]} m from the robot's middle, all round, \
from {-ELEVATIONS[0]:.0f}° below to {ELEVATIONS[1]:.0f}° above |

## How the weights were trained

{history}

To make such a model, with the robot's name, URDF or robot file:

```
dspdh train {robot.name}{preset} --out FOLDER
```

`kinematics.json` and `surface.safetensors` are derived from the robot's description, and stay under its
licence{", which is in `ROBOT_LICENSE`" if robot.licence else ""}.
"""

"""Writing a model folder, with an ONNX graph that is checked against torch."""

import gzip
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
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import GRAPH, INT8_GRAPH, MANIFEST, WEIGHTS, ModelFolder, open_folder
from dspdh_ros.inference.heatmaps import Layout, decode
from dspdh_ros.inference.runtime import CpuRuntime
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import EndToEndNetwork, Network
from dspdh_ros.training.card import model_card
from dspdh_ros.training.feed import Feed, SimulatedImage
from dspdh_ros.training.quantise import quantise
from dspdh_ros.training.subject import TrainingTarget

_OPSET, _IR_VERSION = 18, 8
"""These are old enough for every ONNX Runtime that Python 3.10 can install."""
_INT8_FRAMES = 200
"""The number of validation frames on which the int8 graph is compared with the fp32 graph."""
_INT8_MAX_ERROR_RATIO = 1.05
"""The int8 graph is kept only if its median error is at most this multiple of the fp32 graph's."""
_TOLERANCE = 0.02
"""The most that ONNX and torch may differ, as a share of a peak's height. fp16 weights use about a tenth of it."""


def export(network: Network, architecture: str, subject: TrainingTarget, history: list[str], folder: Path) -> str:
    """Write the model's files into `folder`, and say how the graphs compare with torch."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        draft = Path(scratch)
        layout = network.layout
        compact = architecture == "compact"
        catalogue.write_weights(network, draft / WEIGHTS)
        reference = EndToEndNetwork(catalogue.load(architecture, len(subject.channels), draft / WEIGHTS))
        folded = EndToEndNetwork(catalogue.load(architecture, len(subject.channels), draft / WEIGHTS))
        catalogue.fold_norms(folded)
        source = subject.simulated(layout.camera)
        shots = source.validation(_INT8_FRAMES if compact else 2)
        frames = [layout.rays() * shot.depth for shot in shots[:3]]
        graph = _graph(folded.eval(), torch.from_numpy(frames[0][None]))
        if compact:
            batch = next(iter(Feed(source, 24, [0], crop=False, paper=False)))
            int8 = quantise(graph, [layout.rays() * depth for depth in batch.images.numpy()])
            _free_image_size(graph)
            _free_image_size(int8)
            (draft / INT8_GRAPH).write_bytes(gzip.compress(int8.SerializeToString(), mtime=0))
        onnx.save(_with_half_kernels(graph), draft / GRAPH)
        model = ModelFolder(draft, subject.robot, architecture, layout, history)
        model.write()
        runtime = CpuRuntime(open_folder(draft), int8=False)
        gap = _largest_difference(runtime, reference, frames)
        if not gap < _TOLERANCE:
            raise ModelError(f"the ONNX graph differs from torch by {gap:.3g} of a peak, so it was not written")
        verdict = f"The ONNX graph's heatmaps are within {gap:.4f} of torch's."
        if compact:
            fp32_error = _median_error(runtime, layout, len(subject.published), shots)
            int8_error = _median_error(CpuRuntime(model, int8=True), layout, len(subject.published), shots)
            verdict += (
                f" The median error on {len(shots)} simulated frames is {fp32_error:.2f} cm in fp32 and "
                f"{int8_error:.2f} cm in int8"
            )
            if not int8_error <= _INT8_MAX_ERROR_RATIO * fp32_error:
                (draft / INT8_GRAPH).unlink()
                model.write()
            verdict += "." if model.has_int8 else ", so the int8 graph was left out."
        (draft / "README.md").write_text(model_card(model, verdict), "utf-8")
        # The manifest is moved last, so that an interrupted export does not look like a complete model.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):
            os.replace(file, folder / file.name)
    return verdict


def _largest_difference(runtime: CpuRuntime, reference: EndToEndNetwork, frames: list[Array]) -> float:
    """The largest difference between ONNX Runtime's heatmaps and torch's, as a share of a peak's height."""
    differences = []
    for xyz in frames:
        with torch.no_grad():
            expected = [maps[0].numpy() for maps in reference(torch.from_numpy(xyz[None]))]
        differences += [abs(a - b).max() / max(1, abs(b).max()) for a, b in zip(runtime(xyz), expected, strict=True)]
    return float(np.max(differences))


def _median_error(runtime: CpuRuntime, layout: Layout, count: int, shots: list[SimulatedImage]) -> float:
    """The median error of the first `count` keypoints, in cm. A single misplaced peak would dominate a mean."""
    rays = layout.rays()
    errors = []
    for depth, keypoints, _ in shots:
        points = decode(*runtime(rays * depth), layout).points[:count, 0]
        errors += list(np.linalg.norm(points - keypoints[:count], axis=1)[layout.camera.sees(keypoints[:count])])
    return 100 * float(np.median(errors))


def _graph(network: EndToEndNetwork, xyz: torch.Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network, (xyz,), input_names=["xyz"], output_names=["uv", "uz"], opset_version=_OPSET, verbose=False
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = _IR_VERSION
    graph = model.graph
    del graph.value_info[:]
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]  # These hold stack traces, with paths on the exporting machine.
    return model


def _free_image_size(model: onnx.ModelProto) -> None:
    """Let a fully convolutional graph take images of any size, so that it can run on a window round the robot."""
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        rows, columns = value.type.tensor_type.shape.dim[2:]
        columns.dim_param = f"{value.name}_columns"
        if value.name != "uz":  # The rows of uz are the depth bins, whose number is fixed.
            rows.dim_param = f"{value.name}_rows"


def _with_half_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store the kernels in fp16, behind Cast nodes that ONNX Runtime folds on loading."""
    graph = model.graph
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in graph.initializer:
        if (name := tensor.name) in kernels:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model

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
from dspdh_ros.inference.folder import GRAPH, INT8_GRAPH, MANIFEST, WEIGHTS, ModelFolder, open_folder
from dspdh_ros.inference.heatmaps import Layout, decode
from dspdh_ros.inference.runtime import CpuRuntime
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import Deployed, Network
from dspdh_ros.training.card import model_card
from dspdh_ros.training.feed import Feed, Shot
from dspdh_ros.training.quantise import quantise
from dspdh_ros.training.subject import Subject

_OPSET, _IR_VERSION = 18, 8
"""Old enough for every ONNX Runtime that Python 3.10 can install."""
_INT8_FRAMES, _INT8_LOSS = 200, 1.05
_TOLERANCE = 0.02
"""Of a heatmap's height. The graph's fp16 weights cost about a tenth of it."""


def export(network: Network, architecture: str, subject: Subject, history: list[str], folder: Path) -> str:
    """Write the model's files into `folder`, and say how the graphs compare with torch."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        draft, layout = Path(scratch), network.layout
        catalogue.write_weights(network, draft / WEIGHTS)
        reference, folded = (
            Deployed(catalogue.load(architecture, len(subject.channels), draft / WEIGHTS)) for _ in "ab"
        )
        catalogue.fold_norms(folded)
        source, compact = subject.simulated(layout.camera), architecture == "compact"
        shots = source.validation(_INT8_FRAMES if compact else 2)
        frames = [layout.rays() * shot.depth for shot in shots[:3]]
        graph = _graph(folded.eval(), torch.from_numpy(frames[0][None]))
        if compact:
            batch = next(iter(Feed(source, 24, [0], crop=False, paper=False)))
            int8 = quantise(graph, [layout.rays() * depth for depth in batch.images.numpy()])
            free_image_size(graph)
            free_image_size(int8)
            (draft / INT8_GRAPH).write_bytes(gzip.compress(int8.SerializeToString(), mtime=0))
        onnx.save(_with_half_kernels(graph), draft / GRAPH)
        model = ModelFolder(draft, subject.robot, architecture, layout, history)
        model.write()
        runtime, gaps = CpuRuntime(open_folder(draft), int8=False), []
        for xyz in frames:
            with torch.no_grad():
                wanted = [maps[0].numpy() for maps in reference(torch.from_numpy(xyz[None]))]
            gaps += [abs(a - b).max() / max(1, abs(b).max()) for a, b in zip(runtime(xyz), wanted, strict=True)]
        gap = float(np.max(gaps))
        if not gap < _TOLERANCE:
            raise ModelError(f"the ONNX graph differs from torch by {gap:.3g} of a peak, so it was not written")
        verdict = f"The ONNX graph's heatmaps are within {gap:.4f} of torch's."
        if compact:
            exact, rough = (
                _error(run, layout, len(subject.published), shots) for run in (runtime, CpuRuntime(model, int8=True))
            )
            verdict += (
                f" The median error on {len(shots)} simulated frames is {exact:.2f} cm in fp32 and {rough:.2f} cm in "
                "int8"
            )
            if not rough <= _INT8_LOSS * exact:
                (draft / INT8_GRAPH).unlink()
                model.write()
            verdict += "." if model.has_int8 else ", so the int8 graph was left out."
        (draft / "README.md").write_text(model_card(model, verdict), "utf-8")
        for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):  # no model without all files
            os.replace(file, folder / file.name)
    return verdict


def _error(runtime: CpuRuntime, layout: Layout, count: int, shots: list[Shot]) -> float:
    """The median in cm, since one peak that jumps would swamp a mean."""
    rays, errors = layout.rays(), []
    for depth, keypoints, _ in shots:
        points = decode(*runtime(rays * depth), layout).points[:count, 0]
        errors += list(np.linalg.norm(points - keypoints[:count], axis=1)[layout.camera.sees(keypoints[:count])])
    return 100 * float(np.median(errors))


def _graph(network: Deployed, xyz: torch.Tensor) -> onnx.ModelProto:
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
    return model


def free_image_size(model: onnx.ModelProto) -> None:
    """Let a fully convolutional graph take images of any size, so that it can run on a window round the robot."""
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        rows, columns = value.type.tensor_type.shape.dim[2:]
        columns.dim_param = f"{value.name}_columns"
        if value.name != "uz":  # its rows are the depth bins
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

"""The fp16 form of an exported graph, for GPUs."""

from pathlib import Path

import onnx
from onnx import helper


def half_precision(path: Path, shapes: dict[str, list[int]]) -> bytes:
    """The graph with everything from its first convolution to its last in fp16, and with fixed `shapes`.

    Scaling the input and lifting the uz heatmap stay in fp32: in fp16 they would move joints by millimetres.
    """
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        for dimension, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            dimension.dim_value = size
    nodes = list(model.graph.node)
    after: set[str] = set()
    for node in nodes:
        if node.op_type == "Conv" or after & set(node.input):
            after |= set(node.output)
    before: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Conv" or before & set(node.output):
            before |= {*node.input, *node.output}
    halved, casts = after & before, set()
    del model.graph.node[:]
    for node in nodes:
        inside = node.output[0] in halved
        for index, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name and (name in halved) != inside:
                node.input[index] = f"{name}.cast"
                if name not in casts:
                    kind = onnx.TensorProto.FLOAT16 if inside else onnx.TensorProto.FLOAT
                    model.graph.node.append(helper.make_node("Cast", [name], [node.input[index]], to=kind))
                    casts.add(name)
        model.graph.node.append(node)
    return bytes(model.SerializeToString())

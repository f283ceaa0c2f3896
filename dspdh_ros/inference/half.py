"""The fp16 form of an exported graph, for GPUs."""

from pathlib import Path

import onnx
from onnx import helper


def half_precision(path: Path, shapes: dict[str, list[int]]) -> bytes:
    """The graph with everything from its first convolution to its last in fp16, and with fixed `shapes`.

    The input's scaling and the computing of uz stay in fp32, since fp16 would move joints by millimetres there.
    """
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        for dimension, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            dimension.dim_value = size
    nodes = list(model.graph.node)
    # A tensor becomes fp16 if it lies both downstream and upstream of a convolution.
    downstream: set[str] = set()
    for node in nodes:
        if node.op_type == "Conv" or downstream & set(node.input):
            downstream |= set(node.output)
    upstream: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Conv" or upstream & set(node.output):
            upstream |= {*node.input, *node.output}
    halved = downstream & upstream
    casts = set()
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

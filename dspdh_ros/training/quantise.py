"""The int8 form of the default network, which is nearly three times as fast on a CPU."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, QuantType, quantize_static

from dspdh_ros.geometry import Array


class _Frames(CalibrationDataReader):
    def __init__(self, frames: Sequence[Array]) -> None:
        self._feeds = iter({"xyz": xyz[None]} for xyz in frames)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def quantise(model: onnx.ModelProto, frames: Sequence[Array]) -> onnx.ModelProto:
    """Convert the inner layers of an fp32 graph to int8. Their ranges are measured on `frames`, which are XYZ images.

    The first two convolutions and the output layers carry metres, so they stay in fp32. The ranges leave out the
    rarest values, which would make the steps coarse enough to cost several per cent of accuracy.
    """
    nodes = list(model.graph.node)
    convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    inner = [
        node for node in nodes[convolutions[2] : convolutions[-1]] if not any("_out." in name for name in node.input)
    ]
    logging.disable(logging.WARNING)  # The quantiser advises a preprocessing step that the exporter has already done.
    try:
        with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
            source, target = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
            onnx.save(model, source)
            quantize_static(
                source,
                target,
                _Frames(frames),
                op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
                nodes_to_quantize=[node.name for node in inner],
                per_channel=True,
                activation_type=QuantType.QUInt8,
                calibrate_method=CalibrationMethod.Percentile,
                extra_options={"CalibPercentile": 99.999},
            )
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)

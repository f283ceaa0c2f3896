"""Decoding depth images from messages and files, raw or compressed."""

import struct
import zlib
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import zstandard

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import MAX_SIDE, check_size
from dspdh_ros.sensing.rvl import decode_rvl

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_PNG, _JPEG, _TIFFS = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", (b"II*\0", b"MM\0*")
_GZIP = b"\x1f\x8b"
_ZSTD_HEADER = struct.Struct("<II?II")
_COLOUR_PREFIXES = ("rgb", "bgr", "yuv", "uyvy", "yuyv", "nv", "bayer")
_USE_DEPTH = "use the driver's 16-bit or float depth topic, raw or as compressedDepth"


def decode_message(message: Any) -> Array:
    """The pixels of a sensor_msgs/Image or CompressedImage, rclpy's or rosbags'."""
    data = memoryview(message.data).cast("B") if len(message.data) else memoryview(b"")
    return _compressed(message.format, data) if hasattr(message, "format") else _raw(message, data)


def _raw(image: Any, data: memoryview) -> Array:
    if image.encoding not in DEPTH_ENCODINGS:
        raise _not_depth(image.encoding)
    check_size(image.width, image.height)
    kind = np.dtype((">" if image.is_bigendian else "<") + DEPTH_ENCODINGS[image.encoding])
    row = image.width * kind.itemsize
    if image.step < row or len(data) < image.step * (image.height - 1) + row:
        raise FrameError(
            "truncated",
            f"the image is cut short: {len(data)} bytes with step {image.step} cannot hold {image.width}x"
            f"{image.height} {image.encoding}; check the driver or relay that sends it",
        )
    pixels = np.ndarray((image.height, image.width), kind, data, strides=(image.step, kind.itemsize))
    return np.ascontiguousarray(pixels, kind.newbyteorder("="))


def _not_depth(encoding: str) -> FrameError:
    if encoding.lower().startswith(_COLOUR_PREFIXES) or encoding.endswith(("C3", "C4")):
        what = "a colour image"
    elif encoding in ("mono8", "8UC1"):
        what = "8-bit, too coarse for depth"
    else:
        what = "not depth"
    return FrameError("encoding", f"the encoding {encoding!r} is {what}: {_USE_DEPTH}")


def _compressed(description: str, data: memoryview) -> Array:
    encoding, _, codec = (part.strip() for part in description.partition(";"))
    if "zstd" in (encoding, codec):
        return _zstd(data)
    if "compressedDepth" not in codec and data[12:20] != _PNG:
        return decode_file(data)
    if codec and encoding not in DEPTH_ENCODINGS:
        raise _not_depth(encoding)
    pixels = _rvl(data[12:]) if codec.endswith("rvl") else decode_file(data[12:])
    if encoding != "32FC1":
        return pixels
    scale, offset = struct.unpack_from("<ff", data, 4)
    if not (0 < scale < np.inf and abs(offset) < np.inf):
        raise _damaged("its compressedDepth header holds no depth scale")
    with np.errstate(all="ignore"):
        return np.where(pixels > 0, np.float32(scale) / (pixels - np.float32(offset)), np.float32(0))


def _damaged(reason: str) -> FrameError:
    return FrameError("truncated", f"the compressed image is cut short or damaged ({reason}): check what sends it")


def _zstd(data: memoryview) -> Array:
    """zstd_image_transport sends an Image's fields and then its compressed bytes. Its first versions use gzip."""
    if len(data) < _ZSTD_HEADER.size:
        raise _damaged("no zstd header")
    height, width, is_bigendian, step, length = _ZSTD_HEADER.unpack_from(data)
    encoding, packed = bytes(data[_ZSTD_HEADER.size :][: min(length, 32)]), data[_ZSTD_HEADER.size + length :]
    if not len(packed) or step > 8 * MAX_SIDE:
        raise _damaged("its zstd header cannot be right")
    image = SimpleNamespace(
        height=height, width=width, is_bigendian=is_bigendian, step=step, encoding=encoding.decode(errors="replace")
    )
    check_size(width, height)
    size = max(step * height, 1)
    try:
        if packed[:2] == _GZIP:
            pixels = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(packed, size)
        else:
            pixels = zstandard.ZstdDecompressor().stream_reader(bytes(packed)).read(size)
    except (zlib.error, zstandard.ZstdError) as error:
        raise _damaged("its pixels cannot be decompressed") from error
    return _raw(image, memoryview(pixels))


def _rvl(data: memoryview) -> Array:
    if len(data) < 8:
        raise _damaged("no RVL header")
    width, height = struct.unpack_from("<II", data)
    check_size(width, height)
    pixels = np.zeros(height * width, np.uint16)
    if not decode_rvl(np.frombuffer(data, "<u4", len(data) // 4 - 2, 8).astype(np.uint32), pixels):
        raise _damaged("its RVL runs do not fill the image")
    return pixels.reshape(height, width)


def decode_file(data: memoryview) -> Array:
    """The pixels of a 16-bit PNG, or of a 16-bit or float TIFF. The size is checked before decompressing."""
    if data[:3] == _JPEG:
        raise FrameError("encoding", f"the image is a JPEG, which ruins depth: {_USE_DEPTH}")
    try:
        if data[:8] == _PNG:
            check_size(*struct.unpack_from(">II", data, 16))
        elif data[:4] in _TIFFS:
            check_size(*_tiff_size(data))
        else:
            raise _damaged("it is neither PNG nor TIFF")
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except (struct.error, LookupError, cv2.error) as error:
        raise _damaged("its header cannot be read") from error
    if pixels is None:
        raise _damaged("its pixels cannot be read")
    if pixels.ndim != 2:
        raise _not_depth("bgr")
    if pixels.dtype not in (np.uint16, np.float32):
        raise _not_depth("mono8" if pixels.itemsize == 1 else str(pixels.dtype))
    return pixels


def _tiff_size(data: memoryview) -> tuple[int, int]:
    order = "<" if bytes(data[:2]) == b"II" else ">"
    (start,) = struct.unpack_from(order + "I", data, 4)
    sizes: dict[int, list[int]] = {256: [], 257: []}  # These are the tags of the width and the height.
    for entry in range(struct.unpack_from(order + "H", data, start)[0]):
        tag, kind = struct.unpack_from(order + "HH", data, start + 2 + 12 * entry)
        if tag in sizes:
            sizes[tag] += struct.unpack_from(order + {3: "H", 4: "I"}[kind], data, start + 10 + 12 * entry)
    return sorted(sizes[256])[-1], sorted(sizes[257])[-1]  # A missing tag raises IndexError, which the caller expects.

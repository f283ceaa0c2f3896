import struct
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import rvl

from dspdh_ros.errors import FrameError
from dspdh_ros.sensing.decoding import decode_message
from dspdh_ros.sensing.depth import as_depth, metres

MM = np.random.default_rng(0).integers(500, 4000, (12, 16)).astype(np.uint16)
MM[3:5, 2:9] = 0
HEADER = struct.pack("<iff", 0, np.nan, np.nan)  # the plugin leaves these uninitialised
pictures = arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12))


def raw(pixels, encoding, big=False, padding=0):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<")).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=7)
    height, width = pixels.shape
    return SimpleNamespace(
        height=height, width=width, encoding=encoding, is_bigendian=big, step=rows.shape[1], data=rows.tobytes()
    )


def compressed(description, data):
    return SimpleNamespace(format=description, data=data)


def file(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def floats(hole):
    return np.where(MM > 0, MM / 1000, hole).astype(np.float32)


def quantised(encode):
    a = 100 * 101
    b = 1 - a / 10
    return struct.pack("<iff", 0, a, b) + encode(np.where(MM > 0, a / floats(1) + b, 0).astype(np.uint16))


FORMS = {
    "16UC1": raw(MM, "16UC1"),
    "mono16": raw(MM, "mono16"),
    "65535": raw(np.where(MM > 0, MM, 65535).astype(np.uint16), "16UC1"),
    "big-endian": raw(MM, "16UC1", big=True),
    "padded": raw(MM, "16UC1", padding=3),
    "float, big-endian and padded": raw(floats(0), "32FC1", big=True, padding=5),
    **{f"float with {hole}": raw(floats(hole), "32FC1") for hole in (0, np.nan, np.inf, -np.inf, -1, 65535)},
    "Humble": compressed("16UC1; compressedDepth", HEADER + file(".png", MM)),
    "Jazzy png": compressed("16UC1; compressedDepth png", HEADER + file(".png", MM)),
    "Jazzy rvl": compressed("16UC1; compressedDepth rvl", HEADER + rvl(MM)),
    "no semicolon": compressed("16UC1", HEADER + file(".png", MM)),
    "float png": compressed("32FC1; compressedDepth", quantised(lambda q: file(".png", q))),
    "float rvl": compressed("32FC1; compressedDepth rvl", quantised(rvl)),
    "Kinect tiff": compressed("16UC1; tiff compressed", file(".tiff", MM)),
    "Kinect png": compressed("16UC1", file(".png", MM)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_metres(form):
    lossy = form in ("float png", "float rvl")
    np.testing.assert_allclose(metres(decode_message(FORMS[form])), MM / 1000, atol=0.002 if lossy else 1e-6)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (raw(MM.astype(np.uint8), "mono8"), "8-bit"),
        (raw(MM, "bgr8"), "colour"),
        (raw(MM.astype(np.float32), "32FC1"), "in metres"),
        (SimpleNamespace(**{**vars(raw(MM, "16UC1")), "data": b"1234"}), "cut short"),
        (compressed("16UC1; jpeg compressed", file(".jpg", MM.astype(np.uint8))), "JPEG"),
        (compressed("png", file(".png", MM.astype(np.uint8))), "8-bit"),
        (compressed("png", file(".png", np.dstack([MM] * 3))), "colour"),
        (compressed("16UC1; compressedDepth", HEADER + file(".png", MM)[:-60]), "cut short"),
        (compressed("16UC1; compressedDepth rvl", HEADER + rvl(MM)[:-8]), "cut short"),
        (compressed("32FC1; compressedDepth", HEADER + file(".png", MM)), "no depth scale"),
        (compressed("16UC1; compressedDepth", b""), "cut short"),
    ],
)
def test_what_is_not_depth_is_refused_with_its_cause(message, cause):
    with pytest.raises(FrameError, match=cause):
        metres(decode_message(message))


@pytest.mark.parametrize(
    "message",
    [
        compressed("png", file(".png", MM)[:16] + struct.pack(">II", 60_000, 60_000)),
        compressed("tiff", file(".tiff", np.zeros((2, 4097), np.uint16))),
        compressed("16UC1; compressedDepth rvl", HEADER + struct.pack("<II", 2**31, 2**31)),
        SimpleNamespace(**{**vars(raw(MM, "16UC1")), "width": 4097}),
    ],
)
def test_a_huge_image_is_refused_from_its_header(message):
    with pytest.raises(FrameError, match="4096x4096"):
        decode_message(message)


@given(pictures, st.booleans(), st.integers(0, 5))
def test_any_picture_survives_each_lossless_form(pixels, big, padding):
    for message in (
        raw(pixels, "16UC1", big, padding),
        compressed("16UC1; compressedDepth rvl", HEADER + rvl(pixels)),
        compressed("16UC1; compressedDepth png", HEADER + file(".png", pixels)),
    ):
        np.testing.assert_array_equal(decode_message(message), pixels)


@given(st.sampled_from([form for form in FORMS.values() if hasattr(form, "format")]), st.data())
def test_damaged_bytes_give_depth_or_a_frame_error(message, data):
    payload = bytearray(message.data[: data.draw(st.just(None) | st.integers(0, len(message.data)))])
    for at, value in data.draw(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), max_size=4)):
        payload[at : at + 1] = [value]
    with suppress(FrameError):
        depth = metres(decode_message(compressed(message.format, bytes(payload))))
        assert depth.ndim == 2 and np.isfinite(depth).all() and depth.min() >= 0


@given(*[st.integers(0, 20) | st.integers(0, 2**32 - 1)] * 3, st.sampled_from(["16UC1", "32FC1"]), st.binary())
def test_any_raw_header_gives_its_shape_or_a_frame_error(width, height, step, encoding, data):
    message = SimpleNamespace(height=height, width=width, encoding=encoding, is_bigendian=0, step=step, data=data)
    with suppress(FrameError):
        assert metres(decode_message(message)).shape == (height, width)


def test_users_arrays_are_taken_in_any_numeric_form():
    for array in (MM.astype(np.int32), MM.astype(">u2"), MM[..., None], MM / 1000, np.asfortranarray(MM), MM.tolist()):
        np.testing.assert_allclose(metres(as_depth(array)), MM / 1000, atol=1e-6)
    with pytest.raises(FrameError, match="2D array"):
        as_depth(np.zeros((4, 4, 3), np.uint8))

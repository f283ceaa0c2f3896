"""Camera files: ROS's calibration YAML, a camera_info saved by `ros2 topic echo`, and OpenCV's YAML, JSON and XML."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.typed_files import flag, mapping, matrix, numbers, parse_documents, read_text, whole_number

_NAMES = {
    "image_width": ("width",),
    "image_height": ("height",),
    "image_size": ("cameraresolution",),
    "camera_matrix": ("k", "mtx"),
    "distortion_coefficients": ("d", "dist", "distcoeffs"),
    "projection_matrix": ("p",),
    "rectification_matrix": ("r",),
    **dict.fromkeys(("distortion_model", "camera_model", "fisheye_model", "binning_x", "binning_y", "roi"), ()),
    **dict.fromkeys(("camera_name", "header"), ()),
}
"""Each key, and its other names. Letter case and underscores do not count."""
_KEY_OF = {name: key for key, others in _NAMES.items() for name in (key.replace("_", ""), *others)}
_ROI = ("x_offset", "y_offset", "width", "height", "do_rectify")
_SHORTEST_FOCAL_LENGTH = 0.05
"""As a share of the image's width: a field of view of 169 degrees."""


class CameraInfo(NamedTuple):
    """What a file or a sensor_msgs/CameraInfo says of a camera."""

    window: tuple[int, ...]
    """The left, top, width and height of the region of interest, before binning."""
    binning: tuple[int, ...]
    k: Any
    d: Any
    p: Any
    model: str


def read_camera_file(path: Path) -> CameraInfo:
    """The camera in a file. A dump of several messages must describe the same camera in each."""
    text = read_text(path)
    documents = [_from_xml(text, path)] if text.lstrip().startswith("<") else parse_documents(text, path)
    first, *others = (_camera_info(_by_key(document, path), path) for document in documents)
    if any(other != first for other in others):
        raise DspdhError(f"{path} holds several documents, separated by `---`, with different cameras: keep one")
    return first


def _from_xml(text: str, path: Path) -> dict[str, Any]:
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise DspdhError(f"{path} is not valid XML: {error}") from error
    if root.tag != "opencv_storage":
        raise DspdhError(f"{path} is no camera file: its root element is <{root.tag}>, not <opencv_storage>")
    return {item.tag: {part.tag: part.text for part in item} or (item.text or "").strip('" \n') for item in root}


def _by_key(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """The entries under their usual names."""
    fields, unknown = {}, {}
    for name, value in document.items():
        key = _KEY_OF.get(re.sub("[_ ]", "", name.lower()))
        if key is None:
            unknown[name] = value
        elif key in fields:
            raise DspdhError(f"{path}: {key} is given twice, the second time as {name}")
        else:
            fields[key] = value
    # OpenCV's tools add entries of their own. They are passed over, unless one may be the distortion.
    if isinstance(fields.get("camera_matrix"), dict) and "dt" in fields["camera_matrix"]:
        suspects = () if "distortion_coefficients" in fields else unknown
        unknown = {name: None for name in suspects if isinstance(unknown[name], dict | list)}
    mapping(unknown, str(path), _NAMES)
    return fields


def _camera_info(fields: dict[str, Any], path: Path) -> CameraInfo:
    sides = [fields.get("image_width"), fields.get("image_height")]
    if sides == [None, None] and "image_size" in fields:
        sides = numbers(fields["image_size"], f"{path}: image_size", 2).tolist()
    width, height = whole_number(sides[0], f"{path}: image_width"), whole_number(sides[1], f"{path}: image_height")
    given = mapping(fields.get("roi") or {}, f"{path}: roi", _ROI)
    left, top, roi_width, roi_height = (whole_number(given.get(key, 0), f"{path}: roi {key}") for key in _ROI[:4])
    binning = tuple(whole_number(fields.get(key, 0), f"{path}: {key}") for key in ("binning_x", "binning_y"))
    k = _intrinsics(fields.get("camera_matrix"), f"{path}: camera_matrix", 3, width, height)
    p = fields.get("projection_matrix") or [0] * 12
    fisheye = flag(fields.get("fisheye_model", 0), f"{path}: fisheye_model") or fields.get("camera_model") == "fisheye"
    return CameraInfo(
        (left, top, roi_width or width, roi_height or height),
        binning,
        k,
        _distortion(fields.get("distortion_coefficients"), f"{path}: distortion_coefficients"),
        _intrinsics(p, f"{path}: projection_matrix", 4, width, height),
        str(fields.get("distortion_model") or ("fisheye" if fisheye else "")),
    )


def _intrinsics(value: Any, what: str, columns: int, width: int, height: int) -> list[float]:
    """K or P, row by row. It is all zero for a camera that is not calibrated."""
    rows: Array = matrix(value, what, 3 * columns).reshape(3, columns)
    (fx, skew, cx), (below, fy, cy), last = rows[:, :3]
    if not rows.any():
        return list(rows.ravel())
    if below or last[:2].any() or last[2] not in (0, 1) or abs(skew) * height > 2 * abs(fy):
        transposed = rows.reshape(columns, 3)[2, :2].all() and not rows.reshape(columns, 3)[:2, 2].any()
        cause = (
            "is transposed, as MATLAB writes it (whose cx and cy are also 1 too large)" if transposed else "is wrong"
        )
        raise DspdhError(f"{what} {cause}: its rows must begin fx 0 cx, 0 fy cy and 0 0 1")
    if min(fx, fy) < _SHORTEST_FOCAL_LENGTH * width:
        raise DspdhError(f"{what} has the focal lengths {fx:g} and {fy:g}: give them in pixels")
    if not (0.02 * width < cx < 0.98 * width and 0.02 * height < cy < 0.98 * height):
        raise DspdhError(
            f"{what} has its centre at ({cx:g}, {cy:g}), which is not inside an image of {width}x{height}: "
            "give it in pixels and for that resolution, and describe a cropped image with `roi`"
        )
    return list(rows.ravel())


def _distortion(value: Any, what: str) -> list[float]:
    terms = [] if value is None else list(matrix(value, what))
    typed = value.get("data") if isinstance(value, dict) else value
    # No lens has a whole number but 0 for a coefficient, whereas [0,09, -0,27] reads as 0, 9, 0 and 27.
    if isinstance(typed, list) and any(isinstance(term, int) and term for term in typed):
        raise DspdhError(f"{what} holds a whole number other than 0: write decimals with a point, not a comma")
    return terms

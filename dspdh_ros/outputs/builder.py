"""Standard messages, built alike for rclpy and for rosbags."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from dspdh_ros.geometry import Array, quaternions
from dspdh_ros.sensing.camera import Camera

Make = Callable[..., Any]
"""`make("pkg/Type", **fields)`. Byte arrays are passed as flat uint8 NumPy arrays; other fields keep their defaults."""

_ENCODINGS = {("u", 2, 2): "16UC1", ("f", 4, 2): "32FC1", ("u", 1, 2): "mono8", ("u", 1, 3): "rgb8"}
"""The image encoding for an array's kind of number, bytes per number, and number of dimensions."""
_FLOAT32 = 7


class Builder:
    """Builds messages with `make`, which creates either rclpy's classes or rosbags'.

    Numbers must reach a message through `tolist`, because rclpy sends a NumPy scalar as garbage, with no error.
    """

    def __init__(self, make: Make) -> None:
        self.make = make

    def time(self, nanoseconds: int) -> Any:
        """builtin_interfaces/Time"""
        return self.make("builtin_interfaces/Time", sec=nanoseconds // 10**9, nanosec=nanoseconds % 10**9)

    def header(self, nanoseconds: int, frame_id: str) -> Any:
        """std_msgs/Header"""
        return self.make("std_msgs/Header", stamp=self.time(nanoseconds), frame_id=frame_id)

    def points(self, points: Array) -> list[Any]:
        """A geometry_msgs/Point for each row."""
        return [self.make("geometry_msgs/Point", x=x, y=y, z=z) for x, y, z in points.astype(float).tolist()]

    def vector(self, x: float, y: float, z: float) -> Any:
        """geometry_msgs/Vector3"""
        return self.make("geometry_msgs/Vector3", x=x, y=y, z=z)

    def quaternion(self, x: float, y: float, z: float, w: float) -> Any:
        """geometry_msgs/Quaternion"""
        return self.make("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)

    def pose(self, transform: Array) -> Any:
        """geometry_msgs/Pose"""
        orientation = self.quaternion(*quaternions(transform).tolist())
        return self.make("geometry_msgs/Pose", position=self.points(transform[None, :3, 3])[0], orientation=orientation)

    def transforms(self, nanoseconds: int, parents: Sequence[str], children: Sequence[str], poses: Array) -> Any:
        """tf2_msgs/TFMessage of `parent_from_child` matrices."""
        make = self.make
        headers = {parent: self.header(nanoseconds, parent) for parent in set(parents)}
        rows = np.hstack([poses[:, :3, 3], quaternions(poses)]).tolist() if len(poses) else []
        edges = [
            make(
                "geometry_msgs/TransformStamped",
                header=headers[parent],
                child_frame_id=child,
                transform=make(
                    "geometry_msgs/Transform", translation=self.vector(*row[:3]), rotation=self.quaternion(*row[3:])
                ),
            )
            for parent, child, row in zip(parents, children, rows, strict=True)
        ]
        return make("tf2_msgs/TFMessage", transforms=edges)

    def joint_state(
        self, nanoseconds: int, names: Sequence[str], positions: Array, velocities: Array | None = None
    ) -> Any:
        """sensor_msgs/JointState of the joints whose positions are known. Velocities are left out if none is known."""
        known = np.flatnonzero(np.isfinite(positions)).tolist()
        return self.make(
            "sensor_msgs/JointState",
            header=self.header(nanoseconds, ""),
            name=[names[i] for i in known],
            position=positions[known].tolist(),
            velocity=[] if velocities is None or np.isnan(velocities).all() else velocities[known].tolist(),
        )

    def cloud(self, header: Any, fields: Sequence[str], rows: Array) -> Any:
        """sensor_msgs/PointCloud2 of float32 columns."""
        return self.make(
            "sensor_msgs/PointCloud2",
            header=header,
            height=1,
            width=len(rows),
            fields=[
                self.make("sensor_msgs/PointField", name=name, offset=4 * index, datatype=_FLOAT32, count=1)
                for index, name in enumerate(fields)
            ],
            point_step=4 * len(fields),
            row_step=4 * rows.size,
            data=np.ascontiguousarray(rows, "<f4").reshape(-1).view(np.uint8),
            is_dense=bool(np.isfinite(rows).all()),
        )

    def image(self, header: Any, pixels: Array) -> Any:
        """sensor_msgs/Image of depth, a mask or RGB."""
        encoding = _ENCODINGS[pixels.dtype.kind, pixels.itemsize, pixels.ndim]
        height, width = pixels.shape[:2]
        data = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        return self.make(
            "sensor_msgs/Image",
            header=header,
            height=height,
            width=width,
            encoding=encoding,
            step=len(data) // height,
            data=data,
        )

    def compressed_depth(self, header: Any, millimetres: Array) -> Any:
        """sensor_msgs/CompressedImage as compressedDepth, with the format that both Humble and Jazzy read."""
        data = np.append(np.zeros(12, np.uint8), cv2.imencode(".png", millimetres)[1])
        return self.make("sensor_msgs/CompressedImage", header=header, format="16UC1; compressedDepth", data=data)

    def camera_info(self, header: Any, camera: Camera) -> Any:
        """sensor_msgs/CameraInfo that describes exactly this image: no binning, ROI or leftover distortion."""
        terms = list(camera.distortion) or [0.0] * 5
        if camera.fisheye:
            model = "equidistant"
        elif len(terms) <= 5:
            model = "plumb_bob"
        else:
            model = "rational_polynomial"
        return self.make(
            "sensor_msgs/CameraInfo",
            header=header,
            height=camera.height,
            width=camera.width,
            distortion_model=model,
            d=terms,
            k=camera.matrix.ravel(),
            r=np.eye(3).ravel(),
            p=np.column_stack([camera.matrix, np.zeros(3)]).ravel(),
        )

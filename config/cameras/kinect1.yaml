# Kinect v1 (Xbox 360) through kinect_ros2 (pointcloud.launch.py or showimage.launch.py).
/**:
  ros__parameters:
    depth_topic: /kinect/depth/image_raw
    info_topic: /kinect/depth/camera_info
    rectified: "false"
    frame_axes: optical

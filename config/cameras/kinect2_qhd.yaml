# Kinect v2 through kinect2_bridge (kinect2_bridge_launch.yaml): depth in the colour camera, 960x540.
/**:
  ros__parameters:
    depth_topic: /kinect2/qhd/image_depth_rect
    info_topic: /kinect2/qhd/camera_info
    rectified: "true"
    frame_axes: optical

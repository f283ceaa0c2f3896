# Kinect v2 through kinect2_bridge (kinect2_bridge_launch.yaml): the depth camera's own 512x424 image.
/**:
  ros__parameters:
    depth_topic: /kinect2/sd/image_depth_rect
    info_topic: /kinect2/sd/camera_info
    rectified: "true"
    frame_axes: optical

# Stereolabs ZED through zed_wrapper (zed_camera.launch.py).
# The driver needs camera_model, such as camera_model:=zed2i.
/**:
  ros__parameters:
    depth_topic: /zed/zed_node/depth/depth_registered
    info_topic: /zed/zed_node/depth/camera_info
    rectified: "true"
    frame_axes: optical

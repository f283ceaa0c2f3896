# RealSense D400 series through realsense2_camera (rs_launch.py): the depth camera's own image.
/**:
  ros__parameters:
    depth_topic: /camera/camera/depth/image_rect_raw
    info_topic: /camera/camera/depth/camera_info
    rectified: "true"
    frame_axes: optical

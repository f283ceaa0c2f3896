# RealSense D400 series through realsense2_camera (rs_launch.py): depth in the colour camera.
# Launch the driver with align_depth.enable:=true.
/**:
  ros__parameters:
    depth_topic: /camera/camera/aligned_depth_to_color/image_raw
    info_topic: /camera/camera/aligned_depth_to_color/camera_info
    rectified: "true"
    frame_axes: optical

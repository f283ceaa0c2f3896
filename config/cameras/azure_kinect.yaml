# Azure Kinect through azure_kinect_ros_driver (driver.launch.py).
# It starts at 5 fps; for 30, launch it with depth_mode:=NFOV_UNBINNED fps:=30.
/**:
  ros__parameters:
    depth_topic: /depth/image_raw
    info_topic: /depth/camera_info
    rectified: "false"
    frame_axes: optical

# Asus Xtion or PrimeSense through openni2_camera (camera_only.launch.py).
# This is the float image, because the 16-bit one has different names on Humble and Jazzy.
/**:
  ros__parameters:
    depth_topic: /camera/depth/image
    info_topic: /camera/depth/camera_info
    rectified: "false"
    frame_axes: optical

# Orbbec Femto, Gemini or Astra through orbbec_camera (the model's launch file, such as femto_bolt.launch.py).
/**:
  ros__parameters:
    depth_topic: /camera/depth/image_raw
    info_topic: /camera/depth/camera_info
    rectified: "false"
    frame_axes: optical

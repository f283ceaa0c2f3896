# Gazebo's rgbd_camera sensor through ros_gz_bridge, as in ros_gz_sim_demos' rgbd_camera_bridge.launch.py.
# Its default frame, model/link/sensor, is x-forward; auto takes a frame named with "optical" as optical.
/**:
  ros__parameters:
    depth_topic: /rgbd_camera/depth_image
    info_topic: /rgbd_camera/camera_info
    rectified: "true"
    frame_axes: auto

# Rethink Robotics Baxter, with the 16 joints of the D-SPDH paper in the paper's order.
urdf: package://example-robot-data/robots/baxter_description/urdf/baxter.urdf
keypoints:
  - head
  - right_upper_shoulder
  - right_lower_shoulder
  - right_upper_elbow
  - right_lower_elbow
  - right_upper_forearm
  - right_lower_forearm
  - right_wrist
  - left_upper_shoulder
  - left_lower_shoulder
  - left_upper_elbow
  - left_lower_elbow
  - left_upper_forearm
  - left_lower_forearm
  - left_wrist
  - base
helpers:
  - display
  - right_arm_itb
  - right_hand_link
  - right_hand_camera_link
  - left_arm_itb
  - left_hand_link
  - left_hand_camera_link
optional_links: [pedestal, left_gripper_base_link, right_gripper_base_link]
camera_distance: [1.2, 3.7]

"""From loose keypoints to a verified state of the robot."""

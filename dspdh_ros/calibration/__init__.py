"""The camera's pose from depth frames of the robot, with no marker."""

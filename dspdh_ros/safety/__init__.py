"""What the pose is used for in the robot's workspace: the self-filter, the clearance and the encoder check."""

"""What the pose is put to: calibration, self-filter, clearance and the encoder check."""

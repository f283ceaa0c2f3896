"""A robot's kinematics and surface."""

# Universal Robots UR5. It is shipped as `scripts/import_robots.py` imports it, and uses the general network.
urdf: package://example-robot-data/robots/ur_description/urdf/ur5_robot.urdf
licence: ur5.license

# Universal Robots UR5. No model is shipped: `dspdh train ur5 --out FOLDER` makes one.
urdf: package://example-robot-data/robots/ur_description/urdf/ur5_robot.urdf

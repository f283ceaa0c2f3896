# UFACTORY xArm7.
urdf: package://example-robot-data/robots/xarm_description/urdf/xarm7.urdf
keypoints: [link_base, link1, link3, link4, link5, link7]
helpers: []
camera_distance: [0.75, 2.3]
licence: xarm7.license

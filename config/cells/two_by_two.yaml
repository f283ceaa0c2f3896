# Two cameras and two robots. Positions are given in the first camera's optical frame.
cameras:
  front: {depth_topic: /front/depth/image_rect}
  side: {depth_topic: /side/depth/image_rect}
robots:
  left: {model: xarm7}
  right: {model: xarm7}

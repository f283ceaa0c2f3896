# Four cameras and four robots, for `dspdh bench --cell`.
cameras:
  front: {depth_topic: /front/depth/image_rect}
  side: {depth_topic: /side/depth/image_rect}
  third: {depth_topic: /third/depth/image_rect}
  fourth: {depth_topic: /fourth/depth/image_rect}
robots:
  a: {model: xarm7}
  b: {model: xarm7}
  c: {model: xarm7}
  d: {model: xarm7}

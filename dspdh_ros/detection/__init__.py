"""Where a robot may be in an image: the network's keypoints, in views chosen for it."""

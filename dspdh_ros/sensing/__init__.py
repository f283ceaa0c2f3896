"""Cameras, depth images and the messages that carry them."""

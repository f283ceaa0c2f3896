"""Tracking a cell's robots in the images of all its cameras. One camera and one robot are the smallest cell."""

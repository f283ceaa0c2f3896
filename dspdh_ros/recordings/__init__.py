"""Bags, image files and SimBa folders, read and written without ROS."""

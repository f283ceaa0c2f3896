"""Simulated scenes, motions and depth sensors."""

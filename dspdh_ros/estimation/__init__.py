"""Fitting a robot's state to measurements: the state, one term per kind of measurement, and the solver."""

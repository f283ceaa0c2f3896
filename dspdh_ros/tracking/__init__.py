"""Finding a robot, weighing the states that could explain an image, and following it over time."""

"""Export a model for the robot, and keep the result only if it finds what its source finds."""

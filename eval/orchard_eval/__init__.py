"""Train fruit segmenters, find where they fail, and take them to the robot."""

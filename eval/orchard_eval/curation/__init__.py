"""From a model back to the labels: first outlines, the frames to label next, and likely mistakes."""

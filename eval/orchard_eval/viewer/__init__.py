"""A local web page that shows a model at work on images, recordings or a camera."""

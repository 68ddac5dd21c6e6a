"""Where frames come from: folders, video and RealSense recordings."""

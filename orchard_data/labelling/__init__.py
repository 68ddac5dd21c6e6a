"""First outlines for a person to correct. Models are loaded only when they are called."""

"""From an integer graph to an image."""

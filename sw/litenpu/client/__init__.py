"""Runs models: `targets` opens a device, a `session` holds an image on it, and `api` is what users call."""

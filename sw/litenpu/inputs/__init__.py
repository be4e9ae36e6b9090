"""Turns users' pictures, recordings, arrays, data sets and class names into what a model takes."""

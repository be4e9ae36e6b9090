"""Turns users' pictures, arrays, data sets and class names into what a model takes."""

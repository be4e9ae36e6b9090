"""Reads a `.tflite` file, float or quantised, into a `Graph`. What can run is for the compiler to say.

Whatever could change a result is either carried into the graph or refused by name. An operator's version
is not asked: it only announces the types and options that are checked here and in the compiler.
"""

from litenpu.importers.tflite.reader import read_tflite

__all__ = ["read_tflite"]

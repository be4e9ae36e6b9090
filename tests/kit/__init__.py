"""What the tests share: a model writer, the TFLite Micro oracle, random graphs and the shared models."""

from pathlib import Path

ROOT = Path(__file__).parents[2]

"""The figures of an inference, without running it."""

from litenpu.analysis.figures import Figures, by_layer
from litenpu.compiler.prediction import predict
from litenpu.formats.boards import Board
from litenpu.image import Image


def estimate(image: Image, board: Board) -> Figures:
    """What `profile` would measure on `board`, for which `image` must have been compiled."""
    records, firmware, warm, cold = predict(image, board)
    return Figures(image, board, by_layer(image, records), firmware, warm, cold)

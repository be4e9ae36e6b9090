"""One `Record` for each kind of operator, and one module for each family of them."""

from litenpu.compiler.operators import (
    activations,
    arithmetic,
    circular_buffer,
    classifiers,
    conversion,
    convolution,
    detection,
    elementary,
    lstm,
    movement,
    normalisation,
    pooling,
    products,
    resampling,
    shapes,
    svdf,
    tables,
    transpose,
)
from litenpu.compiler.operators.record import Record

OPERATORS: dict[str, Record] = {
    **activations.RECORDS,
    **arithmetic.RECORDS,
    **circular_buffer.RECORDS,
    **classifiers.RECORDS,
    **conversion.RECORDS,
    **convolution.RECORDS,
    **detection.RECORDS,
    **elementary.RECORDS,
    **lstm.RECORDS,
    **movement.RECORDS,
    **normalisation.RECORDS,
    **pooling.RECORDS,
    **products.RECORDS,
    **resampling.RECORDS,
    **shapes.RECORDS,
    **tables.RECORDS,
    **svdf.RECORDS,
    **transpose.RECORDS,
}

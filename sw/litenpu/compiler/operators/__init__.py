"""One `Record` for each kind of operator, and one module for each family of them."""

from litenpu.compiler.operators import (
    activations,
    arithmetic,
    classifiers,
    conversion,
    convolution,
    detection,
    elementary,
    movement,
    normalisation,
    pooling,
    products,
    recurrent,
    resampling,
    shapes,
    tables,
    transpose,
)
from litenpu.compiler.operators.record import Record

OPERATORS: dict[str, Record] = {
    **activations.RECORDS,
    **arithmetic.RECORDS,
    **classifiers.RECORDS,
    **conversion.RECORDS,
    **convolution.RECORDS,
    **detection.RECORDS,
    **elementary.RECORDS,
    **movement.RECORDS,
    **normalisation.RECORDS,
    **pooling.RECORDS,
    **products.RECORDS,
    **recurrent.RECORDS,
    **resampling.RECORDS,
    **shapes.RECORDS,
    **tables.RECORDS,
    **transpose.RECORDS,
}

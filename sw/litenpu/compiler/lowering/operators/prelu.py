"""PRELU: a leaky ReLU with a slope for each channel or element."""

from dataclasses import replace

from litenpu.compiler.lowering.broadcast import BROADCASTS, operand_views
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.registry import INT8, lowers
from litenpu.compiler.lowering.scales import limits, output_scale, unit_scale
from litenpu.compiler.rules import Rule
from litenpu.graph import Operator

SMALL_SLOPES = Rule(
    "its slopes must not outnumber its inputs",
    "give it one slope for each channel",
    lambda operator: operator.input(0).shape == operator.output.shape,
)


@lowers("PRELU", types=INT8, rules=(BROADCASTS, SMALL_SLOPES), maps=slice(2), note="Four passes.")
def prelu(operator: Operator, builder: Builder) -> None:
    """The two sides are scaled apart. Each is the output's zero point where the other applies."""
    source, slopes, output = operator.input(0), operator.input(1), operator.output
    values, factors = operand_views(operator, builder)
    zero = source.zero_point

    rising = output_scale(output, source.scale / output.scale, -zero)
    above = builder.combine([(values, 1)], replace(rising, low=output.zero_point))

    negative = builder.combine([(values, 1)], unit_scale((limits(1)[0], zero)))
    falling = output_scale(output, source.scale * slopes.scale / output.scale, zero * slopes.zero_point)
    below = builder.combine([(negative, -slopes.zero_point), (factors, -zero)], falling, product=True)

    builder.combine([(above, 1), (below, 1)], unit_scale(limits(1), -output.zero_point), builder.view(output))

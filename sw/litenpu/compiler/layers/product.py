"""A layer whose weights are a map."""

from dataclasses import dataclass

from litenpu.compiler.layers.layer import Layer, Scale
from litenpu.compiler.layers.views import Buffer, View


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Layer):
    """`sum((x - zero_points[0]) * (w - zero_points[1]))` over the channels of x, then `scale`.

    Each row of a view is one matrix, and so an image. The inputs are x and w, whose zero points are 0 if they
    have 16 bits. The array takes weights from their own memory alone, so planning takes this apart.
    """

    zero_points: tuple[int, int]
    transposed: bool
    """Whether each pixel of w has the weights of one output channel, and not those of one input channel."""
    staging: Buffer | None = None
    """The DRAM through which the weights reach their memory, once the core is known."""

    @classmethod
    def of(
        cls,
        name: str,
        inputs: tuple[View, View],
        output: View,
        scale: Scale,
        zeros: tuple[int, int],
        transposed: bool,
    ) -> "Product":
        return cls(
            name,
            "product",
            inputs,
            output,
            scale,
            broadcast=frozenset({1}),
            macs=output.height * output.width * output.channels * inputs[0].channels,
            images=output.height,
            zero_points=zeros,
            transposed=transposed,
        )

    @property
    def reads(self) -> list[Buffer]:
        return [*super().reads, *filter(None, [self.staging])]

    @property
    def depthwise(self) -> bool:
        return False

    def lines_up_with(self, pool: Layer) -> bool:
        return False

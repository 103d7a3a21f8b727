"""A trained network as plain data: branches of layers, whose outputs are summed.

Shapes leave out the batch and put channels last: (steps, channels) or (rows, columns, channels).
"""

from itertools import pairwise, product
from math import prod
from typing import Annotated, Literal, NamedTuple

import msgspec

from buswarden.methods.modelfile import Tensor

Shape = tuple[int, ...]
Activation = Literal["none", "relu", "relu6"]
MOST_VALUES = 1 << 24  # in one layer's output for one window


class _Layer(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="layer", tag=str.lower
):
    def output_shape(self, shape: Shape) -> Shape:
        """Raise ValueError if the layer does not take this shape."""
        raise NotImplementedError

    @property
    def parameters(self) -> int:
        return sum(prod(tensor.shape) for tensor in self._tensors())

    def _tensors(self) -> list[Tensor]:
        return [field for field in msgspec.structs.astuple(self) if isinstance(field, Tensor)]

    def _expect(self, shape: Shape, rank: int | None, *tensor_shapes: Shape) -> None:
        found = [(tensor.dtype, tensor.shape) for tensor in self._tensors()]
        if rank not in (None, len(shape)) or found != [("float32", s) for s in tensor_shapes]:
            raise ValueError(f"a {type(self).__name__} layer does not fit its input of {shape}")


class _Weighted(_Layer, frozen=True):
    weights: Tensor
    bias: Tensor
    activation: Activation = "none"

    @property
    def channels(self) -> int:
        return prod(self.bias.shape)


class Pointwise(_Weighted, frozen=True):
    """Mixes the channels at each position or step. Weights are outputs x inputs."""

    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, None, (self.channels, shape[-1]), (self.channels,))
        return (*shape[:-1], self.channels)


class Dense(_Weighted, frozen=True):
    """Weights are outputs x the flattened input."""

    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, None, (self.channels, prod(shape)), (self.channels,))
        return (self.channels,)


class Conv1d(_Weighted, frozen=True):
    """Stride 1, no padding. Weights are outputs x kernel x inputs."""

    @property
    def kernel(self) -> int:
        return max(prod(self.weights.shape[1:2]), 1)

    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, 2, (self.channels, self.kernel, shape[-1]), (self.channels,))
        return (shape[0] - self.kernel + 1, self.channels)


class Depthwise(_Weighted, frozen=True):
    """Zero-padded by half its odd kernel. Weights are kernel x kernel x channels."""

    stride: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1

    @property
    def kernel(self) -> int:
        return prod(self.weights.shape[:1]) | 1

    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, 3, (self.kernel, self.kernel, shape[-1]), shape[-1:])
        return (*((side - 1) // self.stride + 1 for side in shape[:2]), shape[-1])

    def taps(self, shape: Shape) -> list[list[tuple[int, int]]]:
        """For each output position, its (input position, kernel position) pairs, without padding.

        Positions are counted row by row.
        """
        rows, columns = shape[:2]
        offsets = list(product(range(-(self.kernel // 2), self.kernel // 2 + 1), repeat=2))
        return [
            [
                ((row + down) * columns + column + across, tap)
                for tap, (down, across) in enumerate(offsets)
                if 0 <= row + down < rows and 0 <= column + across < columns
            ]
            for row, column in product(range(0, rows, self.stride), range(0, columns, self.stride))
        ]

    def positions_read(self, shape: Shape) -> list[int]:
        """A long stride leaves the others unread, so the layer before need not compute them."""
        return sorted({position for pairs in self.taps(shape) for position, _ in pairs})


class Lstm(_Layer, frozen=True):
    """Gives its output at every step. Rows are the input, forget, cell and output gates in turn."""

    input_weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor

    @property
    def units(self) -> int:
        return prod(self.bias.shape) // 4

    def output_shape(self, shape: Shape) -> Shape:
        gates = 4 * self.units
        self._expect(shape, 2, (gates, shape[-1]), (gates, self.units), (gates,))
        return (shape[0], self.units)


class Image(_Layer, frozen=True):
    """Cuts the steps into equal runs, which become the channels of an image."""

    planes: Annotated[int, msgspec.Meta(ge=1)]

    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, 2)
        if shape[0] % self.planes:
            raise ValueError(f"{shape[0]} steps do not make {self.planes} planes")
        return (shape[0] // self.planes, shape[1], self.planes)


class GlobalAverage(_Layer, frozen=True):
    def output_shape(self, shape: Shape) -> Shape:
        return shape[-1:]


class LastStep(_Layer, frozen=True):
    def output_shape(self, shape: Shape) -> Shape:
        self._expect(shape, 2)
        return shape[-1:]


Layer = Pointwise | Dense | Conv1d | Depthwise | Lstm | Image | GlobalAverage | LastStep


class Cost(NamedTuple):
    parameters: int
    macs: int  # multiply-accumulates for one window
    peak_values: int  # the most that one layer reads and writes


class Branch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    layers: Annotated[tuple[Layer, ...], msgspec.Meta(min_length=1, max_length=64)]

    def shapes(self, input_shape: Shape) -> list[Shape]:
        """The input's shape, then that after each layer."""
        shapes = [input_shape]
        for layer in self.layers:
            shapes.append(layer.output_shape(shapes[-1]))
        if any(min(shape) < 1 or prod(shape) > MOST_VALUES for shape in shapes):
            raise ValueError(f"a layer of {self.name} has no output, or an enormous one")
        return shapes

    def cost(self, input_shape: Shape) -> Cost:
        shapes = self.shapes(input_shape)
        sizes = [prod(shape) for shape in shapes]
        macs = 0
        for at, (layer, after) in enumerate(pairwise([*self.layers, None])):
            positions = prod(shapes[at + 1][:-1])
            if isinstance(layer, Pointwise) and isinstance(after, Depthwise):
                positions = len(after.positions_read(shapes[at + 1]))
                sizes[at + 1] = positions * layer.channels
            if isinstance(layer, Depthwise):
                macs += sum(map(len, layer.taps(shapes[at]))) * layer.channels
            elif isinstance(layer, _Weighted | Lstm):
                macs += positions * (layer.parameters - layer.bias.shape[0])
        peak = max(map(sum, pairwise(sizes)))
        return Cost(sum(layer.parameters for layer in self.layers), macs, peak)


class Network(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    input_shape: tuple[int, int]  # steps x features
    branches: Annotated[tuple[Branch, ...], msgspec.Meta(min_length=1, max_length=8)]

    def __post_init__(self) -> None:
        if len({branch.shapes(self.input_shape)[-1] for branch in self.branches}) != 1:
            raise ValueError("the branches' outputs differ in shape")

    @property
    def output_shape(self) -> Shape:
        return self.branches[0].shapes(self.input_shape)[-1]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for branch in self.branches for layer in branch.layers)

"""Draws the operators and tensors of one conformance case."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from nnhal.errors import InvalidModelError
from nnhal.graph.attributes import Attribute
from nnhal.graph.nodes import Operator
from nnhal.graph.types import (
    BOOL,
    DTYPES,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    Array,
    DType,
    Quantization,
    TensorType,
    is_float,
)
from nnhal.ops.cases import calibration, patterns
from nnhal.ops.cases.calibration import STORED, Scales
from nnhal.ops.cases.choices import Choices, Theme
from nnhal.ops.cases.steering import Steering
from nnhal.ops.cases.values import (
    FLOAT_STYLES,
    INTEGER_STYLES,
    Values,
    specials,
    sprinkle,
    sweep,
)

_Op = TypeVar("_Op", bound=Operator)
_Shape = Sequence[int]
_MOST_ELEMENTS = 2**23
_FLOATS, _FAR_FLOATS = (0.2, 0.01, 0.5, 1.5, -0.75), (1.0, 0.0, 3.0, -1.0, 2.0**-12)
_INT8 = np.dtype(np.int8)
_FLOAT_STYLES = ("normal", "normal", "spread", *FLOAT_STYLES)
# Of the range of its values, that a quantized type covers.
_SHARES = (1, 1, 1.25, 0.6)
_QUANTIZED_STYLES = ("normal", "spread", "positive", "negative")


@dataclasses.dataclass(eq=False)
class Operand:
    """A tensor of a case: a constant, or else an input of the graph."""

    data: Array
    quantization: Quantization | None = None
    constant: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        return self.data.ndim

    @property
    def type(self) -> TensorType:
        return TensorType(self.data.dtype, self.data.shape, self.quantization)


class Sample:
    """An operator with its operands, of which those that are None are left out.

    `result` names the first output's type where the operator leaves it open, such as `qint8`.
    `quantization` fixes that of the result, which otherwise follows from its range.
    """

    def __init__(
        self,
        op: Operator,
        *operands: Operand | None,
        result: str | None = None,
        quantization: Quantization | None = None,
    ) -> None:
        self.op = op
        self.operands = [operand for operand in operands if operand is not None]
        self.result, self.quantization = result, quantization


class Draw(Choices):
    """The source of one case on elements of `type`, such as `float32` or `qint8`.

    `dtype` is what the operator computes in, and `stored` a quantized type's integers. Inside a
    graph, `given` is the first operand, and later ones may come from `earlier`. A draw that does
    not work out raises `InvalidModelError`, and the suite draws again.
    """

    def __init__(
        self,
        type: str,
        theme: Theme,
        seed: str,
        turn: int = 0,
        replay: _Shape | None = None,
        steering: Steering | None = None,
    ) -> None:
        super().__init__(theme, seed, turn, replay, steering)
        self.type = type
        self.stored = STORED.get(type)
        self.dtype = np.dtype(type) if self.stored is None else FLOAT32
        variant = steering.variant if steering else 0
        self.rng = np.random.default_rng(self._random.getrandbits(64) + variant)
        self.given: Operand | None = None
        self.earlier: list[Operand] = []
        self._binary = self.stored is not None and self.chance(0.25)
        # Drivers have shortcuts for operands that share their quantization.
        self._alike = self.stored is not None and self.chance(0.25)
        self._extreme = theme == "special" or (theme == "long" and self.chance(0.5))
        self._shared: Quantization | None = None

    def operator(self, definition: type[_Op], rank: int = 1, **attributes: Any) -> _Op:
        """The operator with `attributes`, and a draw of each other one. `rank` bounds `axis`."""
        for attribute in definition.schema():
            if attribute.name not in attributes:
                attributes[attribute.name] = self._attribute(attribute, rank)
        return definition(**attributes)

    def _attribute(self, attribute: Attribute, rank: int) -> Any:
        default = () if attribute.default is dataclasses.MISSING else (attribute.default,)
        if attribute.name == "axis":
            if not rank:
                raise InvalidModelError("a 0-d tensor has no axis")
            return self.pick(rank - 1, *range(rank))
        if attribute.many:
            return default[0] if default else [self.integer(0, 3) for _ in range(rank)]
        options: dict[str, Sequence[Any]] = {
            "bool": (False, True),
            "float": (*default, *(_FAR_FLOATS if self.patterned else _FLOATS)),
            "dtype": DTYPES,
            "str": attribute.choices or default or ("",),
        }
        return self.pick(*options.get(attribute.kind, (*default, 1, 2, 0, 3)))

    def first(self, shape: _Shape, values: Values = "any", **more: Any) -> Operand:
        """The operator's main input, from whose actual shape all else must follow."""
        if self.given:
            return self.given
        shape = self.shape() if self.form and not self._formed else shape
        x = self.tensor(shape, values, constant=0.04, **more)
        if self.steering and self.theme not in ("special", "linked") and self.chance(0.1):
            # It may be another operand too.
            self.earlier = [x]
        return x

    def image(self, values: Values, channels: int = 130) -> Operand:
        """A `first` of the shape `[N, spatial..., C]`."""
        x = self.first(self.shape(3, 5) if self.form else self._image_shape(channels), values)
        if not 3 <= x.rank <= 5:
            raise InvalidModelError("not an image")
        return x

    def _image_shape(self, channels: int) -> _Shape:
        axes = 3 if self.rarely(0.08) else self.pick(2, 2, 2, 1)
        spatial = [self.count(*range(1, (21, 11, 6)[axes - 1])) for _ in range(axes)]
        if self.theme == "medium" or (self.theme in ("edge", "patterned") and self.chance(0.5)):
            spatial[self.integer(0, axes - 1)] = self.size((257, 49, 9)[axes - 1])
        batch = 0 if self.theme == "degenerate" and self.chance(0.2) else self.count(1, 1, 2, 3)
        if self.theme == "small" and self.chance(0.3):
            batch = self.count(4, 5, 9, 17)
        if self.theme == "long" and self.chance(0.5):
            return [1, *(min(size, 3) for size in spatial), min(self.depth(channels), 1025)]
        return [batch, *spatial, self.size(min(channels, 33) if self.patterned else channels)]

    def bounded(self, shape: _Shape) -> tuple[int, ...]:
        """`shape`, unless a tensor of it would be too large for the case."""
        if math.prod(shape) > (self.steering.most if self.steering else _MOST_ELEMENTS):
            raise InvalidModelError(f"the shape {list(shape)} is too large for a case")
        return tuple(shape)

    def _pattern(self, data: Array, kinds: Sequence[patterns.Pattern], share: float) -> Array:
        """That `share` of the tensors in a patterned case get one of `kinds`."""
        if not (self.patterned and data.ndim and data.size and self.chance(share)):
            return data
        # Quantized types have about as little room for scales as float16 has.
        dtype = self.dtype if self.stored is None else FLOAT16
        return np.ascontiguousarray(self.pick(*kinds)(self.rng, data, dtype))

    def tensor(
        self,
        shape: _Shape,
        values: Values = "any",
        *,
        constant: float = 0.3,
        within: tuple[float, float] | None = None,
        scales: Scales = "short",
    ) -> Operand:
        """Data of the case's type, which is a constant with the probability `constant`.

        Floats lie mostly `within` that range, whose upper end may be infinite.
        """
        shape = tuple(shape)
        fitting = [x for x in self.earlier if x.shape == shape and x.data.dtype == self._storage]
        if fitting and not within and self.chance(0.7):
            return self.pick(*reversed(fitting))
        data = self._data(shape, values, within)
        if self.theme == "special" and self.stored is None and self.dtype != BOOL:
            count = self.pick(1, 2, 3, data.size // 3 + 1)
            items = specials(self.dtype, values)
            sprinkle(self.rng, data, items if self.chance(0.5) else items[:2], count)
        if values != "tame" and not within:
            self._runs(data, values)
        operand = self.of(data, self.chance(constant), scales)
        if self._alike:
            operand.quantization = self._shared = self._shared or operand.quantization
        if (
            operand.quantization
            and data.size
            and shape
            and self.theme != "linked"
            and self.rarely(0.06)
        ):
            operand.quantization = self.by_channel(data, operand.data.dtype, scales)
            operand.data = operand.quantization.quantize(data, operand.data.dtype)
        return operand

    def _runs(self, data: Array, values: Values) -> None:
        if not (self.steering and self.steering.runs and data.size and data.ndim):
            return
        real = is_float(data.dtype)
        if not real:
            items = specials(data.dtype, values)
            items = np.array([items[0], items[-1], 0], data.dtype)
        elif values == "finite" or self.stored is not None:
            items = np.zeros(1)
        else:
            items = np.array([-math.inf, -math.inf, 0, 0, math.inf, math.nan])
        if max(data.shape) > 64:
            patterns.runs(self.rng, data, items, levels=real and data.dtype != FLOAT16)

    @property
    def _storage(self) -> DType:
        return self.dtype if self.stored is None else self.stored

    def _data(self, shape: _Shape, values: Values, within: tuple[float, float] | None) -> Array:
        shape = self.bounded(shape)
        if self.dtype == BOOL:
            flags = np.asarray(self.rng.random(shape) < self.pick(0.5, 0.5, 0.03, 0.97))
            return self._pattern(flags, patterns.FLAGS, 0.8)
        if not is_float(self.dtype):
            style = INTEGER_STYLES[self.pick(*INTEGER_STYLES)]
            integers = np.array(style(self.rng, shape, self.dtype), self.dtype)
            return self._pattern(integers, patterns.INTEGERS, 0.7)
        if within and math.isfinite(within[1]):
            return np.array(self.rng.uniform(*within, shape), self.dtype)
        names = _FLOAT_STYLES if self.stored is None else _QUANTIZED_STYLES
        plain = values == "tame" or self.theme in ("linked", "patterned")
        name = "normal" if plain else self.pick(*names)
        if name in ("offset", "sunken") and math.prod(shape) > 20_000:
            # So many nearly equal terms would all round the same way in a running sum.
            name = "positive"
        data = np.asarray(FLOAT_STYLES[name](self.rng, shape, self.dtype))
        if values != "tame":
            kinds = patterns.FLOATS if values == "any" else patterns.SUMMABLE
            data = self._pattern(data, kinds if self.stored is None else patterns.QUANTIZED, 0.7)
        return np.array(within[0] + np.abs(data) if within else data, self.dtype)

    def of(self, real: Array, constant: bool = False, scales: Scales = "short") -> Operand:
        """`real` as an operand of the case's type."""
        if self.stored is None:
            return Operand(np.array(real, self.dtype), None, constant)
        quantization = self.quantization(real, self.stored, scales)
        data = quantization.quantize(real, self.stored)
        if self._extreme:
            data = self._saturated(data)
        return Operand(data, quantization, constant)

    def _saturated(self, stored: Array) -> Array:
        """Nearly all at one end of the type, where narrow accumulators overflow."""
        limits = np.iinfo(stored.dtype)
        end = self.pick(limits.max, limits.min + (stored.dtype.kind == "i" and self.chance(0.5)))
        return np.where(self.rng.random(stored.shape) < 0.9, stored.dtype.type(end), stored)

    def quantization(
        self, real: Array, dtype: DType, scales: Scales = "any", least: float = 0
    ) -> Quantization:
        """A type for `real` with a step of at least `least`. It may clip the largest values."""
        finite = real[np.isfinite(real)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        share = self.pick(1, 1, 1, 1, 0.05, 0.003, 12) if self.patterned else self.pick(*_SHARES)
        # A range that starts at 0 is how quantized models express ReLU.
        low = 0 if high > -low / 4 and self.chance(0.15) else low
        least = max(least * 256**dtype.itemsize, 2**-12)
        high = min(max(high * share, low * share + least, 0), 2**30)
        symmetric = (dtype.itemsize > 1 and not self.rarely(0.1)) or self.chance(0.15)
        low = max(low * share, -(2**30))
        return calibration.covering(low, high, dtype, symmetric, self._scales(scales))

    def by_channel(
        self, real: Array, dtype: DType, scales: Scales = "any", axis: int | None = None
    ) -> Quantization:
        """A scale and a zero point for each index along an axis of `real`."""
        axis = self.integer(0, real.ndim - 1) if axis is None else axis
        centred = calibration.by_channel(real, axis, dtype, self._scales(scales))
        zeros = np.add(centred.zero_points, self.rng.integers(-20, 21, len(centred.scales)))
        return Quantization(centred.scales, tuple(zeros.tolist()), axis)

    def _scales(self, scales: Scales) -> Scales:
        return "binary" if self._binary else scales

    def notable(self, count: int) -> list[Operand]:
        """`count` operands that pair all special values; a single one holds every magnitude."""
        dtype = self._storage
        items = sweep(self.rng, dtype) if count == 1 else specials(dtype, "any")
        grids = np.meshgrid(*[items] * min(count, 2), indexing="ij")
        arrays = [*grids, *(self.rng.choice(items, grids[0].shape) for _ in range(count - 2))]
        if self.stored is None:
            return [Operand(array) for array in arrays]
        reach = np.array([-6.0, 6.0])
        return [Operand(array, self.quantization(reach, dtype, "short")) for array in arrays]

    def narrowed(self, shape: _Shape) -> tuple[int, ...]:
        """A shape that broadcasts to `shape`."""
        manners = ("same", "same", "scalar", "last", "rows", "some", "some")
        manner = self.pick(*manners, *["one"] * 2 * bool(self.steering and shape))
        if manner == "same":
            return tuple(shape)
        kept = {"scalar": (), "last": (len(shape) - 1,), "rows": range(len(shape) - 1)}.get(manner)
        kept = (self.integer(0, len(shape) - 1),) if manner == "one" else kept
        sizes = [
            size if (self.chance(0.5) if kept is None else axis in kept) else 1
            for axis, size in enumerate(shape)
        ]
        while sizes[:1] == [1] and self.chance(0.7):
            del sizes[0]
        return tuple(sizes)

    def weights(self, shape: _Shape, depth: int, axis: int = 0, constant: bool = False) -> Operand:
        """Weights for sums of `depth` terms, with the output channels along `axis`."""
        shape = self.bounded(shape)
        real = self.rng.standard_normal(shape, np.float32) / math.sqrt(max(depth, 1))
        if self.theme != "linked" and self.chance(0.15):
            # Sums of terms with one sign show a biased accumulator.
            real = np.abs(real) / math.sqrt(max(depth, 1))
        real = self._pattern(real, patterns.WEIGHTS, 0.5)
        constant = constant or not self.rarely(0.2)
        if self.stored is None and not (self.dtype == FLOAT32 and self.rarely(0.02)):
            return Operand(np.array(real, self.dtype), None, constant)
        return Operand(*self._quantized_weights(real, axis), constant)

    def _quantized_weights(self, real: Array, axis: int) -> tuple[Array, Quantization]:
        dtype = self._storage if self.type == "quint8" and self.chance(0.6) else _INT8
        if dtype != _INT8 or not real.size or self.chance(0.3):
            low, high = float(real.min(initial=-0.01)), float(real.max(initial=0.01))
            symmetric = dtype == _INT8 and not self.rarely(0.2)
            quantization = calibration.covering(low, high, dtype, symmetric, self._scales("any"))
        else:
            channels = np.moveaxis(real, axis, -1)
            channels *= np.exp2(self.rng.uniform(-1.5, 0.5, real.shape[axis]))
            if self.chance(0.2):
                channels[..., self.integer(0, real.shape[axis] - 1)] = 0
            quantization = calibration.by_channel(real, axis, dtype, self._scales("any"))
            if self.rarely(0.1):
                quantization = self.by_channel(real, dtype, axis=axis)
        data = quantization.quantize(real, dtype)
        return self._saturated(data) if self._extreme else data, quantization

    def bias(self, x: Operand, weights: Operand) -> Operand | None:
        """A bias for `weights`, or None. A quantized one has the scale of the products."""
        if not self.chance(0.75):
            return None
        real = self._pattern(self.rng.standard_normal(weights.shape[0]) / 2, patterns.WEIGHTS, 0.4)
        constant = weights.constant and not self.rarely(0.08)
        if not (x.quantization and weights.quantization):
            return Operand(real.astype(self.dtype), None, constant)
        scales = np.float32(x.quantization.scales[0]) * np.array(
            weights.quantization.scales, np.float32
        )
        scales *= np.float32(1.5 if self.rarely(0.05) else 1)
        axis = weights.quantization.axis
        quantization = Quantization(tuple(scales.tolist()), (0,) * scales.size, axis)
        # Converters keep a bias small enough to leave room for the products.
        data = np.clip(quantization.quantize(real, INT32), -(2**24), 2**24)
        return Operand(data, quantization, constant)

    def parameter(self, shape: _Shape, low: float = -1.5, high: float = 1.5) -> Operand:
        """Finite values that a model has learnt, such as a normalisation's scale."""
        real = self.rng.uniform(low, high, self.bounded(shape))
        return self.of(self._pattern(real, patterns.PARAMETERS, low < 0), not self.rarely(0.15))

    def factors(self, shape: _Shape, length: int) -> Operand:
        """Data of which `length` elements can be multiplied with no overflow."""
        if not is_float(self.dtype):
            return self.tensor(shape)
        sizes = np.exp(self.rng.uniform(-1, 1, self.bounded(shape)) * 2 / math.sqrt(length + 8))
        real = np.array(sizes * self.rng.choice([1, 1, -1], tuple(shape)))
        if self.stored is not None:
            # Steps as coarse as these would make long products drift out of range.
            real = np.where(self.rng.random(tuple(shape)) * length < 8, real, np.sign(real))
            quantization = Quantization((1 / 32,), (128 * (self.stored.kind == "u"),))
            return Operand(quantization.quantize(real, self.stored), quantization)
        if self.theme == "special":
            sprinkle(self.rng, real, specials(self.dtype, "summable"), self.integer(1, 2))
        return self.of(real)

    def indices(self, shape: _Shape, size: int | _Shape, negative: bool) -> Operand:
        """Indices into axes of `size`, which may be one for each column. A few are out of range."""
        sizes = np.asarray(size, np.int64)
        if not sizes.all() and 0 not in shape:
            raise InvalidModelError("an empty axis has no index")
        low = -sizes if negative and self.chance(0.6) else 0 * sizes
        data = np.array(self.rng.integers(low, np.maximum(sizes, 1), self.bounded(shape)))
        if self.patterned and data.size and not sizes.ndim and self.chance(0.6):
            data = patterns.consecutive(self.rng, data, int(sizes))
        if self.steering and sizes.max(initial=0) > 256 and not self.patterned:
            data = patterns.near_ends(data, sizes)
        dtype = self.pick(INT64, INT32)
        if self.theme == "special" and self.stored is None and data.size and self.chance(0.5):
            place = self.pick(data.size - 1, 0, self.integer(0, data.size - 1))
            end = int(sizes.flat[place % sizes.size])
            far = 2**32 if dtype == INT64 else 2**31 - 1
            data.flat[place] = self.pick(end, -end - 1 if negative else -1, end, far)
            return Operand(data.astype(dtype))
        return Operand(data.astype(dtype), None, self.chance(0.4))

    def flags(self, shape: _Shape, share: float = 0.5) -> Operand:
        """Booleans of which `share` are true."""
        flags = np.asarray(self.rng.random(self.bounded(shape)) < share)
        flags = self._pattern(flags, patterns.FLAGS, 0.8)
        self._runs(flags, "any")
        return Operand(flags, None, self.chance(0.5 if self.patterned else 0.2))

    def guess(self, definition: type[Operator]) -> Sample:
        """A case for an operator that says nothing about its own. Only `infer` judges it."""
        x = self.first(self.shape(), "finite")
        last = x.shape[-1] if x.rank else 1
        operands = [x]
        for parameter in definition.operands()[1:]:
            if parameter.default is not parameter.empty and self.chance(0.3):
                break
            shape = self.pick(x.shape, x.shape, (last,), (), (last, last), x.shape[-2:])
            if self.chance(0.2):
                integers = self.indices(shape, min(x.shape, default=1), negative=False)
                operands.append(self.pick(integers, self.flags(shape)))
            else:
                operands.append(self.tensor(shape, "finite"))
        return Sample(self.operator(definition, x.rank), *operands)

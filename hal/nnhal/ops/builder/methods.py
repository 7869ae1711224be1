"""Generated from the operator definitions by `make docs`. Do not edit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy.typing as npt

from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Value
from nnhal.ops.builder.emitter import Emitter, Operand


class OperatorMethods(Emitter):
    def add(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Add`."""
        return self._call("Add", x, y)[0]

    def sub(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Sub`."""
        return self._call("Sub", x, y)[0]

    def mul(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Mul`."""
        return self._call("Mul", x, y)[0]

    def div(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Div`."""
        return self._call("Div", x, y)[0]

    def rem(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Rem`."""
        return self._call("Rem", x, y)[0]

    def pow(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Pow`."""
        return self._call("Pow", x, y)[0]

    def maximum(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Maximum`."""
        return self._call("Maximum", x, y)[0]

    def minimum(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Minimum`."""
        return self._call("Minimum", x, y)[0]

    def neg(self, x: Operand) -> Value:
        """See `nnhal.ops.Neg`."""
        return self._call("Neg", x)[0]

    def abs(self, x: Operand) -> Value:
        """See `nnhal.ops.Abs`."""
        return self._call("Abs", x)[0]

    def floor(self, x: Operand) -> Value:
        """See `nnhal.ops.Floor`."""
        return self._call("Floor", x)[0]

    def round(self, x: Operand) -> Value:
        """See `nnhal.ops.Round`."""
        return self._call("Round", x)[0]

    def ceil(self, x: Operand) -> Value:
        """See `nnhal.ops.Ceil`."""
        return self._call("Ceil", x)[0]

    def trunc(self, x: Operand) -> Value:
        """See `nnhal.ops.Trunc`."""
        return self._call("Trunc", x)[0]

    def sign(self, x: Operand) -> Value:
        """See `nnhal.ops.Sign`."""
        return self._call("Sign", x)[0]

    def floor_div(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.FloorDiv`."""
        return self._call("FloorDiv", x, y)[0]

    def mod(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Mod`."""
        return self._call("Mod", x, y)[0]

    def exp(self, x: Operand) -> Value:
        """See `nnhal.ops.Exp`."""
        return self._call("Exp", x)[0]

    def expm1(self, x: Operand) -> Value:
        """See `nnhal.ops.Expm1`."""
        return self._call("Expm1", x)[0]

    def log(self, x: Operand) -> Value:
        """See `nnhal.ops.Log`."""
        return self._call("Log", x)[0]

    def log1p(self, x: Operand) -> Value:
        """See `nnhal.ops.Log1p`."""
        return self._call("Log1p", x)[0]

    def sqrt(self, x: Operand) -> Value:
        """See `nnhal.ops.Sqrt`."""
        return self._call("Sqrt", x)[0]

    def sin(self, x: Operand) -> Value:
        """See `nnhal.ops.Sin`."""
        return self._call("Sin", x)[0]

    def cos(self, x: Operand) -> Value:
        """See `nnhal.ops.Cos`."""
        return self._call("Cos", x)[0]

    def tanh(self, x: Operand) -> Value:
        """See `nnhal.ops.Tanh`."""
        return self._call("Tanh", x)[0]

    def erf(self, x: Operand) -> Value:
        """See `nnhal.ops.Erf`."""
        return self._call("Erf", x)[0]

    def atan2(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Atan2`."""
        return self._call("Atan2", x, y)[0]

    def rsqrt(self, x: Operand) -> Value:
        """See `nnhal.ops.Rsqrt`."""
        return self._call("Rsqrt", x)[0]

    def tan(self, x: Operand) -> Value:
        """See `nnhal.ops.Tan`."""
        return self._call("Tan", x)[0]

    def asin(self, x: Operand) -> Value:
        """See `nnhal.ops.Asin`."""
        return self._call("Asin", x)[0]

    def acos(self, x: Operand) -> Value:
        """See `nnhal.ops.Acos`."""
        return self._call("Acos", x)[0]

    def atan(self, x: Operand) -> Value:
        """See `nnhal.ops.Atan`."""
        return self._call("Atan", x)[0]

    def sinh(self, x: Operand) -> Value:
        """See `nnhal.ops.Sinh`."""
        return self._call("Sinh", x)[0]

    def cosh(self, x: Operand) -> Value:
        """See `nnhal.ops.Cosh`."""
        return self._call("Cosh", x)[0]

    def asinh(self, x: Operand) -> Value:
        """See `nnhal.ops.Asinh`."""
        return self._call("Asinh", x)[0]

    def acosh(self, x: Operand) -> Value:
        """See `nnhal.ops.Acosh`."""
        return self._call("Acosh", x)[0]

    def atanh(self, x: Operand) -> Value:
        """See `nnhal.ops.Atanh`."""
        return self._call("Atanh", x)[0]

    def hypot(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Hypot`."""
        return self._call("Hypot", x, y)[0]

    def clamp(self, x: Operand, *, low: float = -math.inf, high: float = math.inf) -> Value:
        """See `nnhal.ops.Clamp`."""
        return self._call("Clamp", x, low=low, high=high)[0]

    def sigmoid(self, x: Operand) -> Value:
        """See `nnhal.ops.Sigmoid`."""
        return self._call("Sigmoid", x)[0]

    def silu(self, x: Operand) -> Value:
        """See `nnhal.ops.Silu`."""
        return self._call("Silu", x)[0]

    def gelu(self, x: Operand, *, approximate: bool = False) -> Value:
        """See `nnhal.ops.Gelu`."""
        return self._call("Gelu", x, approximate=approximate)[0]

    def hard_sigmoid(
        self, x: Operand, *, alpha: float = 0.16666666666666666, beta: float = 0.5
    ) -> Value:
        """See `nnhal.ops.HardSigmoid`."""
        return self._call("HardSigmoid", x, alpha=alpha, beta=beta)[0]

    def hard_swish(self, x: Operand) -> Value:
        """See `nnhal.ops.HardSwish`."""
        return self._call("HardSwish", x)[0]

    def leaky_relu(self, x: Operand, *, alpha: float) -> Value:
        """See `nnhal.ops.LeakyRelu`."""
        return self._call("LeakyRelu", x, alpha=alpha)[0]

    def prelu(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Prelu`."""
        return self._call("Prelu", x, y)[0]

    def elu(self, x: Operand, *, alpha: float = 1.0) -> Value:
        """See `nnhal.ops.Elu`."""
        return self._call("Elu", x, alpha=alpha)[0]

    def softplus(self, x: Operand) -> Value:
        """See `nnhal.ops.Softplus`."""
        return self._call("Softplus", x)[0]

    def equal(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Equal`."""
        return self._call("Equal", x, y)[0]

    def less(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Less`."""
        return self._call("Less", x, y)[0]

    def less_equal(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.LessEqual`."""
        return self._call("LessEqual", x, y)[0]

    def not_equal(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.NotEqual`."""
        return self._call("NotEqual", x, y)[0]

    def select(self, condition: Operand, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.Select`."""
        return self._call("Select", condition, x, y)[0]

    def bitwise_and(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.BitwiseAnd`."""
        return self._call("BitwiseAnd", x, y)[0]

    def bitwise_or(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.BitwiseOr`."""
        return self._call("BitwiseOr", x, y)[0]

    def bitwise_xor(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.BitwiseXor`."""
        return self._call("BitwiseXor", x, y)[0]

    def bitwise_not(self, x: Operand) -> Value:
        """See `nnhal.ops.BitwiseNot`."""
        return self._call("BitwiseNot", x)[0]

    def shift_left(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.ShiftLeft`."""
        return self._call("ShiftLeft", x, y)[0]

    def shift_right(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.ShiftRight`."""
        return self._call("ShiftRight", x, y)[0]

    def cast(self, x: Operand, *, dtype: npt.DTypeLike) -> Value:
        """See `nnhal.ops.Cast`."""
        return self._call("Cast", x, dtype=dtype)[0]

    def dequantize(self, x: Operand) -> Value:
        """See `nnhal.ops.Dequantize`."""
        return self._call("Dequantize", x)[0]

    def reshape(self, x: Operand, *, shape: Sequence[Dim]) -> Value:
        """See `nnhal.ops.Reshape`."""
        return self._call("Reshape", x, shape=shape)[0]

    def transpose(self, x: Operand, *, perm: Sequence[int]) -> Value:
        """See `nnhal.ops.Transpose`."""
        return self._call("Transpose", x, perm=perm)[0]

    def broadcast(self, x: Operand, *, shape: Sequence[Dim]) -> Value:
        """See `nnhal.ops.Broadcast`."""
        return self._call("Broadcast", x, shape=shape)[0]

    def slice(
        self, x: Operand, *, starts: Sequence[Dim], steps: Sequence[int], shape: Sequence[Dim]
    ) -> Value:
        """See `nnhal.ops.Slice`."""
        return self._call("Slice", x, starts=starts, steps=steps, shape=shape)[0]

    def concat(self, *parts: Operand, axis: int) -> Value:
        """See `nnhal.ops.Concat`."""
        return self._call("Concat", *parts, axis=axis)[0]

    def pad(
        self,
        x: Operand,
        *,
        before: Sequence[Dim],
        after: Sequence[Dim],
        mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
        value: float = 0.0,
    ) -> Value:
        """See `nnhal.ops.Pad`."""
        return self._call("Pad", x, before=before, after=after, mode=mode, value=value)[0]

    def gather(
        self, x: Operand, indices: Operand, *, wrap_negative: bool = True, axis: int
    ) -> Value:
        """See `nnhal.ops.Gather`."""
        return self._call("Gather", x, indices, wrap_negative=wrap_negative, axis=axis)[0]

    def gather_elements(
        self, x: Operand, indices: Operand, *, wrap_negative: bool = True, axis: int
    ) -> Value:
        """See `nnhal.ops.GatherElements`."""
        return self._call("GatherElements", x, indices, wrap_negative=wrap_negative, axis=axis)[0]

    def gather_nd(self, x: Operand, indices: Operand, *, wrap_negative: bool = True) -> Value:
        """See `nnhal.ops.GatherNd`."""
        return self._call("GatherNd", x, indices, wrap_negative=wrap_negative)[0]

    def scatter_elements(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        *,
        wrap_negative: bool = True,
        combine: Literal["replace", "add", "mul", "max", "min"] = "replace",
        axis: int,
    ) -> Value:
        """See `nnhal.ops.ScatterElements`."""
        return self._call(
            "ScatterElements",
            x,
            indices,
            updates,
            wrap_negative=wrap_negative,
            combine=combine,
            axis=axis,
        )[0]

    def scatter_nd(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        *,
        wrap_negative: bool = True,
        combine: Literal["replace", "add", "mul", "max", "min"] = "replace",
    ) -> Value:
        """See `nnhal.ops.ScatterNd`."""
        return self._call(
            "ScatterNd", x, indices, updates, wrap_negative=wrap_negative, combine=combine
        )[0]

    def reduce_sum(self, x: Operand, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ReduceSum`."""
        return self._call("ReduceSum", x, axes=axes, keep_dims=keep_dims)[0]

    def reduce_prod(self, x: Operand, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ReduceProd`."""
        return self._call("ReduceProd", x, axes=axes, keep_dims=keep_dims)[0]

    def reduce_max(self, x: Operand, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ReduceMax`."""
        return self._call("ReduceMax", x, axes=axes, keep_dims=keep_dims)[0]

    def reduce_min(self, x: Operand, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ReduceMin`."""
        return self._call("ReduceMin", x, axes=axes, keep_dims=keep_dims)[0]

    def reduce_mean(self, x: Operand, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ReduceMean`."""
        return self._call("ReduceMean", x, axes=axes, keep_dims=keep_dims)[0]

    def arg_max(self, x: Operand, *, axis: int, keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ArgMax`."""
        return self._call("ArgMax", x, axis=axis, keep_dims=keep_dims)[0]

    def arg_min(self, x: Operand, *, axis: int, keep_dims: bool = False) -> Value:
        """See `nnhal.ops.ArgMin`."""
        return self._call("ArgMin", x, axis=axis, keep_dims=keep_dims)[0]

    def cumulative(
        self, x: Operand, *, axis: int, combine: Literal["add", "mul", "max", "min"] = "add"
    ) -> Value:
        """See `nnhal.ops.Cumulative`."""
        return self._call("Cumulative", x, axis=axis, combine=combine)[0]

    def top_k(self, x: Operand, *, axis: int, k: Dim, largest: bool = True) -> tuple[Value, ...]:
        """See `nnhal.ops.TopK`."""
        return self._call("TopK", x, axis=axis, k=k, largest=largest)

    def mat_mul(self, x: Operand, y: Operand) -> Value:
        """See `nnhal.ops.MatMul`."""
        return self._call("MatMul", x, y)[0]

    def linear(self, x: Operand, weights: Operand, bias: Operand | None = None) -> Value:
        """See `nnhal.ops.Linear`."""
        return self._call("Linear", x, weights, bias)[0]

    def attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        mask: Operand | None = None,
        *,
        scale: float,
        causal: bool = False,
        zero_masked_rows: bool = True,
    ) -> Value:
        """See `nnhal.ops.Attention`."""
        return self._call(
            "Attention",
            query,
            key,
            value,
            mask,
            scale=scale,
            causal=causal,
            zero_masked_rows=zero_masked_rows,
        )[0]

    def dynamic_linear(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        scheme: Literal["uint8", "int8", "symmetric", "uint7"] = "uint8",
        per_tensor: bool = False,
    ) -> Value:
        """See `nnhal.ops.DynamicLinear`."""
        return self._call("DynamicLinear", x, weights, bias, scheme=scheme, per_tensor=per_tensor)[
            0
        ]

    def softmax(self, x: Operand, *, axis: int) -> Value:
        """See `nnhal.ops.Softmax`."""
        return self._call("Softmax", x, axis=axis)[0]

    def log_softmax(self, x: Operand, *, axis: int) -> Value:
        """See `nnhal.ops.LogSoftmax`."""
        return self._call("LogSoftmax", x, axis=axis)[0]

    def layer_norm(self, x: Operand, scale: Operand, bias: Operand, *, epsilon: float) -> Value:
        """See `nnhal.ops.LayerNorm`."""
        return self._call("LayerNorm", x, scale, bias, epsilon=epsilon)[0]

    def rms_norm(self, x: Operand, scale: Operand, *, epsilon: float) -> Value:
        """See `nnhal.ops.RmsNorm`."""
        return self._call("RmsNorm", x, scale, epsilon=epsilon)[0]

    def group_norm(
        self, x: Operand, scale: Operand, bias: Operand, *, epsilon: float, groups: int
    ) -> Value:
        """See `nnhal.ops.GroupNorm`."""
        return self._call("GroupNorm", x, scale, bias, epsilon=epsilon, groups=groups)[0]

    def batch_norm(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        *,
        epsilon: float,
    ) -> Value:
        """See `nnhal.ops.BatchNorm`."""
        return self._call("BatchNorm", x, scale, bias, mean, variance, epsilon=epsilon)[0]

    def conv(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
        after: Sequence[Dim] = (),
        groups: int = 1,
    ) -> Value:
        """See `nnhal.ops.Conv`."""
        return self._call(
            "Conv",
            x,
            weights,
            bias,
            strides=strides,
            dilations=dilations,
            before=before,
            after=after,
            groups=groups,
        )[0]

    def conv_transpose(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
        after: Sequence[Dim] = (),
        groups: int = 1,
    ) -> Value:
        """See `nnhal.ops.ConvTranspose`."""
        return self._call(
            "ConvTranspose",
            x,
            weights,
            bias,
            strides=strides,
            dilations=dilations,
            before=before,
            after=after,
            groups=groups,
        )[0]

    def max_pool(
        self,
        x: Operand,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
        after: Sequence[Dim] = (),
        window: Sequence[Dim],
    ) -> Value:
        """See `nnhal.ops.MaxPool`."""
        return self._call(
            "MaxPool",
            x,
            strides=strides,
            dilations=dilations,
            before=before,
            after=after,
            window=window,
        )[0]

    def average_pool(
        self,
        x: Operand,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
        after: Sequence[Dim] = (),
        window: Sequence[Dim],
        counted_before: Sequence[Dim] = (),
        counted_after: Sequence[Dim] = (),
    ) -> Value:
        """See `nnhal.ops.AveragePool`."""
        return self._call(
            "AveragePool",
            x,
            strides=strides,
            dilations=dilations,
            before=before,
            after=after,
            window=window,
            counted_before=counted_before,
            counted_after=counted_after,
        )[0]

    def dynamic_conv(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
        after: Sequence[Dim] = (),
        groups: int = 1,
        scheme: Literal["uint8", "int8", "symmetric", "uint7"] = "uint8",
        per_tensor: bool = False,
    ) -> Value:
        """See `nnhal.ops.DynamicConv`."""
        return self._call(
            "DynamicConv",
            x,
            weights,
            bias,
            strides=strides,
            dilations=dilations,
            before=before,
            after=after,
            groups=groups,
            scheme=scheme,
            per_tensor=per_tensor,
        )[0]

    def resize(
        self,
        x: Operand,
        *,
        shape: Sequence[Dim],
        mode: Literal["nearest", "linear", "cubic"],
        coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel",
        rounding: Literal["floor", "ceil", "half_up", "half_down"] = "half_up",
        steps: Sequence[float] = (),
        cubic_a: float = -0.75,
    ) -> Value:
        """See `nnhal.ops.Resize`."""
        return self._call(
            "Resize",
            x,
            shape=shape,
            mode=mode,
            coordinates=coordinates,
            rounding=rounding,
            steps=steps,
            cubic_a=cubic_a,
        )[0]

    def lstm(
        self,
        x: Operand,
        weights: Operand,
        recurrent: Operand,
        bias: Operand,
        hidden: Operand,
        cell: Operand,
        *,
        reverse: bool = False,
        cell_clip: float = math.inf,
    ) -> tuple[Value, ...]:
        """See `nnhal.ops.Lstm`."""
        return self._call(
            "Lstm", x, weights, recurrent, bias, hidden, cell, reverse=reverse, cell_clip=cell_clip
        )

    def gru(
        self,
        x: Operand,
        weights: Operand,
        recurrent: Operand,
        bias: Operand,
        recurrent_bias: Operand,
        hidden: Operand,
        *,
        reverse: bool = False,
        reset_after: bool = True,
    ) -> tuple[Value, ...]:
        """See `nnhal.ops.Gru`."""
        return self._call(
            "Gru",
            x,
            weights,
            recurrent,
            bias,
            recurrent_bias,
            hidden,
            reverse=reverse,
            reset_after=reset_after,
        )

    def mixed_linear(self, x: Operand, weights: Operand, bias: Operand | None = None) -> Value:
        """See `nnhal.ops.MixedLinear`."""
        return self._call("MixedLinear", x, weights, bias)[0]

    def block_linear(
        self,
        x: Operand,
        codes: Operand,
        scales: Operand,
        zero_points: Operand,
        bias: Operand | None = None,
        *,
        bits: int,
        block_size: int = 32,
        round_input: bool = False,
    ) -> Value:
        """See `nnhal.ops.BlockLinear`."""
        return self._call(
            "BlockLinear",
            x,
            codes,
            scales,
            zero_points,
            bias,
            bits=bits,
            block_size=block_size,
            round_input=round_input,
        )[0]

    def block_gather(
        self,
        codes: Operand,
        scales: Operand,
        zero_points: Operand,
        indices: Operand,
        *,
        wrap_negative: bool = True,
        bits: int,
        block_size: int = 32,
    ) -> Value:
        """See `nnhal.ops.BlockGather`."""
        return self._call(
            "BlockGather",
            codes,
            scales,
            zero_points,
            indices,
            wrap_negative=wrap_negative,
            bits=bits,
            block_size=block_size,
        )[0]

    def cache_write(self, cache: Operand, rows: Operand, length: Operand, *, axis: int) -> Value:
        """See `nnhal.ops.CacheWrite`."""
        return self._call("CacheWrite", cache, rows, length, axis=axis)[0]

    def cache_attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        length: Operand,
        start: Operand,
        mask: Operand | None = None,
        *,
        scale: float,
        causal: bool = True,
        window: int = 0,
        soft_cap: float = 0.0,
    ) -> Value:
        """See `nnhal.ops.CacheAttention`."""
        return self._call(
            "CacheAttention",
            query,
            key,
            value,
            length,
            start,
            mask,
            scale=scale,
            causal=causal,
            window=window,
            soft_cap=soft_cap,
        )[0]

    def rotary_embedding(
        self, x: Operand, cos: Operand, sin: Operand, *, interleaved: bool = False
    ) -> Value:
        """See `nnhal.ops.RotaryEmbedding`."""
        return self._call("RotaryEmbedding", x, cos, sin, interleaved=interleaved)[0]

    def fft(self, real: Operand, imaginary: Operand, *, inverse: bool = False) -> tuple[Value, ...]:
        """See `nnhal.ops.Fft`."""
        return self._call("Fft", real, imaginary, inverse=inverse)

    def real_fft(self, x: Operand) -> tuple[Value, ...]:
        """See `nnhal.ops.RealFft`."""
        return self._call("RealFft", x)

    def inverse_real_fft(self, real: Operand, imaginary: Operand, *, length: Dim) -> Value:
        """See `nnhal.ops.InverseRealFft`."""
        return self._call("InverseRealFft", real, imaginary, length=length)[0]

    def random_bits(self, key: Operand, counter: Operand, *, count: Dim) -> Value:
        """See `nnhal.ops.RandomBits`."""
        return self._call("RandomBits", key, counter, count=count)[0]

    def sizes(self, *, values: Sequence[Dim]) -> Value:
        """See `nnhal.ops.Sizes`."""
        return self._call("Sizes", values=values)[0]

    def iota(self, *, count: Dim) -> Value:
        """See `nnhal.ops.Iota`."""
        return self._call("Iota", count=count)[0]

    def check(self, condition: Operand, *, message: str) -> tuple[Value, ...]:
        """See `nnhal.ops.Check`."""
        return self._call("Check", condition, message=message)

    def non_zero(self, x: Operand, *, count: Symbol) -> Value:
        """See `nnhal.ops.NonZero`."""
        return self._call("NonZero", x, count=count)[0]

    def non_max_suppression(
        self,
        boxes: Operand,
        scores: Operand,
        limit: Operand,
        iou_threshold: Operand,
        score_threshold: Operand,
        *,
        count: Symbol,
    ) -> Value:
        """See `nnhal.ops.NonMaxSuppression`."""
        return self._call(
            "NonMaxSuppression", boxes, scores, limit, iou_threshold, score_threshold, count=count
        )[0]

    def unique(self, x: Operand, *, count: Symbol, sorted: bool = True) -> tuple[Value, ...]:
        """See `nnhal.ops.Unique`."""
        return self._call("Unique", x, count=count, sorted=sorted)

    def bit_cast(self, x: Operand, *, dtype: npt.DTypeLike) -> Value:
        """See `nnhal.ops.BitCast`."""
        return self._call("BitCast", x, dtype=dtype)[0]

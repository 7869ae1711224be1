"""Lowerings that several frameworks need, so that one meaning has one.

Most are TensorFlow's operators, which TFLite and others have taken over. Such a function takes the
builder, the operator's inputs in its order, and its attributes by their names. Where a family
shares a function, what tells its members apart comes first, for `functools.partial`.
"""

from nnhal.adapter.lowerings.audio import audio_spectrogram, mfcc
from nnhal.adapter.lowerings.blocks import (
    batch_to_space,
    depth_to_space,
    space_to_batch,
    space_to_depth,
)
from nnhal.adapter.lowerings.elementwise import (
    bitcast,
    bucketize,
    floor_div,
    limited,
    round_half_away,
    row_condition,
    shift_count,
    square,
    squared_difference,
)
from nnhal.adapter.lowerings.indexing import (
    Combine,
    count_for,
    diagonal_matrix,
    diagonal_offsets,
    gather,
    gather_nd,
    reverse_sequence,
    scatter,
    scatter_into_zeros,
    set_diagonal,
    sorted_segments,
    sparse_to_dense,
    unsorted_segments,
    where,
)
from nnhal.adapter.lowerings.operands import number, numbers
from nnhal.adapter.lowerings.pooling import adaptive_average_pool, adaptive_max_pool, adaptive_taps
from nnhal.adapter.lowerings.rearranging import (
    mirror_pad,
    pad,
    padded,
    reverse,
    roll,
    split,
    split_sizes,
    tile,
    transpose,
    unpack,
)
from nnhal.adapter.lowerings.reduction import (
    arg_extreme,
    cumulative,
    local_response_norm,
    mean,
    reduce,
    top_k,
)
from nnhal.adapter.lowerings.resampling import resize_area, resize_bicubic, scale_and_translate
from nnhal.adapter.lowerings.resizing import Coordinates, resize_coordinates, resize_nearest
from nnhal.adapter.lowerings.sampling import (
    Taps,
    deform_conv,
    linear_taps,
    roi_align,
    weighted_neighbours,
)
from nnhal.adapter.lowerings.shapes import (
    broadcast_args,
    broadcast_to,
    expand_dims,
    fill,
    one_hot,
    range_,
    reshape,
    zeros_like,
)
from nnhal.adapter.lowerings.slicing import index, slice_, update_block
from nnhal.adapter.lowerings.suppression import soft_suppression
from nnhal.ops.recurrent import gru_step, lstm_step

__all__ = [
    "Combine",
    "Coordinates",
    "Taps",
    "adaptive_average_pool",
    "adaptive_max_pool",
    "adaptive_taps",
    "arg_extreme",
    "audio_spectrogram",
    "batch_to_space",
    "bitcast",
    "broadcast_args",
    "broadcast_to",
    "bucketize",
    "count_for",
    "cumulative",
    "deform_conv",
    "depth_to_space",
    "diagonal_matrix",
    "diagonal_offsets",
    "expand_dims",
    "fill",
    "floor_div",
    "gather",
    "gather_nd",
    "gru_step",
    "index",
    "limited",
    "linear_taps",
    "local_response_norm",
    "lstm_step",
    "mean",
    "mfcc",
    "mirror_pad",
    "number",
    "numbers",
    "one_hot",
    "pad",
    "padded",
    "range_",
    "reduce",
    "reshape",
    "resize_area",
    "resize_bicubic",
    "resize_coordinates",
    "resize_nearest",
    "reverse",
    "reverse_sequence",
    "roi_align",
    "roll",
    "round_half_away",
    "row_condition",
    "scale_and_translate",
    "scatter",
    "scatter_into_zeros",
    "set_diagonal",
    "shift_count",
    "slice_",
    "soft_suppression",
    "sorted_segments",
    "space_to_batch",
    "space_to_depth",
    "sparse_to_dense",
    "split",
    "split_sizes",
    "square",
    "squared_difference",
    "tile",
    "top_k",
    "transpose",
    "unpack",
    "unsorted_segments",
    "update_block",
    "weighted_neighbours",
    "where",
    "zeros_like",
]

"""The numbers and field layouts of TFLite's schema."""

# Each name's position is its number.
_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
"""
_TENSOR_TYPES = """
    FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64
    RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
"""
OPERATORS = tuple(_OPERATORS.split())
TENSOR_TYPES = tuple(_TENSOR_TYPES.split())
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
PADDINGS = ("SAME", "VALID")
# Far more than any of LiteRT's kernels takes.

# An operator has two unions of options. For the union and the number in it: the table's name, and
# its fields in order as `name:format=default`. Formats are those of `struct`, with `s` for a
# string and `[` for a vector.
OPTIONS = {
    (1, 1): (
        "Conv2D",
        "padding:b stride_w:i stride_h:i fused_activation_function:b dilation_w_factor:i=1 "
        "dilation_h_factor:i=1 quantized_bias_type:b",
    ),
    (1, 2): (
        "DepthwiseConv2D",
        "padding:b stride_w:i stride_h:i depth_multiplier:i fused_activation_function:b "
        "dilation_w_factor:i=1 dilation_h_factor:i=1",
    ),
    (1, 5): (
        "Pool2D",
        "padding:b stride_w:i stride_h:i filter_width:i filter_height:i "
        "fused_activation_function:b",
    ),
    (1, 6): ("SVDF", "rank:i fused_activation_function:b asymmetric_quantize_inputs:?"),
    (1, 7): ("RNN", "fused_activation_function:b asymmetric_quantize_inputs:?"),
    (1, 8): (
        "FullyConnected",
        "fused_activation_function:b weights_format:b keep_num_dims:? "
        "asymmetric_quantize_inputs:? quantized_bias_type:b",
    ),
    (1, 9): ("Softmax", "beta:f"),
    (1, 10): ("Concatenation", "axis:i fused_activation_function:b"),
    (1, 11): ("Add", "fused_activation_function:b pot_scale_int16:?=1"),
    (1, 12): ("L2Norm", "fused_activation_function:b"),
    (1, 13): ("LocalResponseNormalization", "radius:i bias:f alpha:f beta:f"),
    (1, 14): (
        "LSTM",
        "fused_activation_function:b cell_clip:f proj_clip:f kernel_type:b "
        "asymmetric_quantize_inputs:?",
    ),
    (1, 15): ("ResizeBilinear", "new_height:i new_width:i align_corners:? half_pixel_centers:?"),
    (1, 17): ("Reshape", "new_shape:[i"),
    (1, 19): ("SpaceToDepth", "block_size:i"),
    (1, 21): ("Mul", "fused_activation_function:b"),
    (1, 23): ("Gather", "axis:i batch_dims:i"),
    (1, 27): ("Reducer", "keep_dims:?"),
    (1, 28): ("Sub", "fused_activation_function:b pot_scale_int16:?=1"),
    (1, 29): ("Div", "fused_activation_function:b"),
    (1, 30): ("Squeeze", "squeeze_dims:[i"),
    (1, 31): (
        "SequenceRNN",
        "time_major:? fused_activation_function:b asymmetric_quantize_inputs:?",
    ),
    (1, 32): (
        "StridedSlice",
        "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?",
    ),
    (1, 35): ("Split", "num_splits:i"),
    (1, 37): ("Cast", "in_data_type:b out_data_type:b"),
    (1, 40): ("ArgMax", "output_type:b"),
    (1, 49): (
        "TransposeConv",
        "padding:b stride_w:i stride_h:i fused_activation_function:b quantized_bias_type:b",
    ),
    (1, 50): ("SparseToDense", "validate_indices:?"),
    (1, 55): ("Shape", "out_type:b"),
    (1, 57): ("ArgMin", "output_type:b"),
    (1, 58): ("FakeQuant", "min:f max:f num_bits:i narrow_range:?"),
    (1, 59): ("Pack", "values_count:i axis:i"),
    (1, 61): ("OneHot", "axis:i"),
    (1, 64): ("Unpack", "num:i axis:i"),
    (1, 69): (
        "BidirectionalSequenceLSTM",
        "fused_activation_function:b cell_clip:f proj_clip:f merge_outputs:? time_major:?=1 "
        "asymmetric_quantize_inputs:?",
    ),
    (1, 70): (
        "BidirectionalSequenceRNN",
        "time_major:? fused_activation_function:b merge_outputs:? asymmetric_quantize_inputs:?",
    ),
    (1, 71): (
        "UnidirectionalSequenceLSTM",
        "fused_activation_function:b cell_clip:f proj_clip:f time_major:? "
        "asymmetric_quantize_inputs:? diagonal_recurrent_tensors:?",
    ),
    (1, 74): ("ResizeNearestNeighbor", "align_corners:? half_pixel_centers:?"),
    (1, 75): ("LeakyRelu", "alpha:f"),
    (1, 77): ("MirrorPad", "mode:b"),
    (1, 79): ("SplitV", "num_splits:i"),
    (1, 80): ("Unique", "idx_out_type:b=2"),
    (1, 87): ("ReverseSequence", "seq_dim:i batch_dim:i"),
    (1, 92): ("If", "then_subgraph_index:i else_subgraph_index:i"),
    (1, 93): ("While", "cond_subgraph_index:i body_subgraph_index:i"),
    (1, 94): ("DepthToSpace", "block_size:i"),
    (1, 101): ("BatchMatMul", "adj_x:? adj_y:? asymmetric_quantize_inputs:?"),
    (1, 102): ("Cumsum", "exclusive:? reverse:?"),
    (1, 103): ("CallOnce", "init_subgraph_index:i"),
    (1, 106): (
        "Conv3D",
        "padding:b stride_d:i stride_w:i stride_h:i fused_activation_function:b "
        "dilation_d_factor:i=1 dilation_w_factor:i=1 dilation_h_factor:i=1",
    ),
    (1, 111): ("VarHandle", "container:s shared_name:s"),
    (1, 114): ("Random", "seed:q seed2:q"),
    (1, 115): ("Bucketize", "boundaries:[f"),
    (1, 116): ("Gelu", "approximate:?"),
    (2, 10): ("StablehloPad", "edge_padding_low:[q edge_padding_high:[q interior_padding:[q"),
    (2, 16): (
        "StablehloGather",
        "offset_dims:[q collapsed_slice_dims:[q start_index_map:[q index_vector_dim:q "
        "slice_sizes:[q indices_are_sorted:?",
    ),
    (2, 21): (
        "StableHLOComposite",
        "name:s decomposition_subgraph_index:i composite_attributes:[B "
        "composite_attributes_format:b version:i",
    ),
}

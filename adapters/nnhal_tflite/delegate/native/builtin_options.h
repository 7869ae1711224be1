/* The first fields of the struct behind an operator's `builtin_data`, for each operator that the
 * delegate takes with options.
 *
 * A field is its name in the file's schema, a colon and its form: `i` an int, `f` a float, `?` a
 * bool, `t` a TfLiteType, `e` an enum that counts from 1 where the schema's counts from 0, and `v`
 * eight ints and then their count. */
#pragma once

#define ACTIVATION "fused_activation_function:i "
#define HYBRID "asymmetric_quantize_inputs:? "
#define STRIDES "padding:e stride_w:i stride_h:i "
#define DILATIONS "dilation_w_factor:i dilation_h_factor:i "
#define POOL STRIDES "filter_width:i filter_height:i " ACTIVATION
#define CONV_3D STRIDES "stride_d:i " DILATIONS "dilation_d_factor:i " ACTIVATION
#define CLIPS ACTIVATION "cell_clip:f proj_clip:f "
#define RESIZE "align_corners:? half_pixel_centers:? "
#define REDUCER "keep_dims:? "

/* The operator's name and number, and its fields. */
#define BUILTIN_OPTIONS(X)                                                                         \
    X(Add, 0, ACTIVATION "pot_scale_int16:? ")                                                     \
    X(AveragePool2d, 1, POOL)                                                                      \
    X(Concatenation, 2, "axis:i " ACTIVATION)                                                      \
    X(Conv2d, 3, STRIDES ACTIVATION DILATIONS)                                                     \
    X(DepthwiseConv2d, 4, STRIDES "depth_multiplier:i " ACTIVATION DILATIONS)                      \
    X(DepthToSpace, 5, "block_size:i ")                                                            \
    X(FullyConnected, 9, ACTIVATION "weights_format:i keep_num_dims:? " HYBRID)                    \
    X(L2Normalization, 11, ACTIVATION)                                                             \
    X(L2Pool2d, 12, POOL)                                                                          \
    X(LocalResponseNormalization, 13, "radius:i bias:f alpha:f beta:f ")                           \
    X(Lstm, 16, CLIPS "kernel_type:i " HYBRID)                                                     \
    X(MaxPool2d, 17, POOL)                                                                         \
    X(Mul, 18, ACTIVATION)                                                                         \
    X(Reshape, 22, "new_shape:v ")                                                                 \
    X(ResizeBilinear, 23, RESIZE)                                                                  \
    X(Rnn, 24, ACTIVATION HYBRID)                                                                  \
    X(Softmax, 25, "beta:f ")                                                                      \
    X(SpaceToDepth, 26, "block_size:i ")                                                           \
    X(Svdf, 27, "rank:i " ACTIVATION HYBRID)                                                       \
    X(UnidirectionalSequenceRnn, 35, "time_major:? " ACTIVATION HYBRID)                            \
    X(Gather, 36, "axis:i batch_dims:i ")                                                          \
    X(Mean, 40, REDUCER)                                                                           \
    X(Sub, 41, ACTIVATION "pot_scale_int16:? ")                                                    \
    X(Div, 42, ACTIVATION)                                                                         \
    X(Squeeze, 43, "squeeze_dims:v ")                                                              \
    X(UnidirectionalSequenceLstm, 44,                                                              \
      CLIPS "time_major:? " HYBRID "diagonal_recurrent_tensors:? ")                                \
    X(StridedSlice, 45,                                                                            \
      "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:? ")      \
    X(BidirectionalSequenceRnn, 46, "time_major:? " ACTIVATION "merge_outputs:? " HYBRID)          \
    X(Split, 49, "num_splits:i ")                                                                  \
    X(BidirectionalSequenceLstm, 52, CLIPS "merge_outputs:? time_major:? " HYBRID)                 \
    X(Cast, 53, "")                                                                                \
    X(ArgMax, 56, "output_type:t ")                                                                \
    X(TransposeConv, 67, STRIDES ACTIVATION)                                                       \
    X(SparseToDense, 68, "validate_indices:? ")                                                    \
    X(Sum, 74, REDUCER)                                                                            \
    X(Shape, 77, "out_type:t ")                                                                    \
    X(ArgMin, 79, "output_type:t ")                                                                \
    X(FakeQuant, 80, "min:f max:f num_bits:i narrow_range:? ")                                     \
    X(ReduceProd, 81, REDUCER)                                                                     \
    X(ReduceMax, 82, REDUCER)                                                                      \
    X(Pack, 83, "values_count:i axis:i ")                                                          \
    X(OneHot, 85, "axis:i ")                                                                       \
    X(Unpack, 88, "num:i axis:i ")                                                                 \
    X(ReduceMin, 89, REDUCER)                                                                      \
    X(ReduceAny, 91, REDUCER)                                                                      \
    X(ResizeNearestNeighbor, 97, RESIZE)                                                           \
    X(LeakyRelu, 98, "alpha:f ")                                                                   \
    X(MirrorPad, 100, "mode:e ")                                                                   \
    X(SplitV, 102, "num_splits:i ")                                                                \
    X(Unique, 103, "idx_out_type:t ")                                                              \
    X(ReverseSequence, 112, "seq_dim:i batch_dim:i ")                                              \
    X(BatchMatmul, 126, "adj_x:? adj_y:? " HYBRID)                                                 \
    X(Cumsum, 128, "exclusive:? reverse:? ")                                                       \
    X(Conv3d, 132, CONV_3D)                                                                        \
    X(ReduceAll, 140, REDUCER)                                                                     \
    X(Conv3dTranspose, 141, CONV_3D)                                                               \
    X(Gelu, 150, "approximate:? ")

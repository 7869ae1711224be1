#pragma once

#include <arm_neon.h>

#ifdef FOR_NEONDOT
#define KERNEL(name) name##_neondot
#else
#define KERNEL(name) name##_neon
#endif

/* 20 sums, 4 vectors of weights and 5 inputs take 29 of the 32 registers. */
enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 4 };

typedef float Vec __attribute__((vector_size(16)));
typedef double Wide __attribute__((vector_size(16)));
typedef uint32x4_t Mask;

INLINE Vec v_set(float x) { return vdupq_n_f32(x); }
INLINE Wide v_load_wide(const float *p) { return vcvt_f64_f32(vld1_f32(p)); }

#include "simd/unmasked.h"

INLINE Vec v_kept(Vec x) { return x; }

INLINE Vec v_fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Vec v_sqrt(Vec x) { return vsqrtq_f32(x); }
INLINE Mask v_less(Vec a, Vec b) { return vcltq_f32(a, b); }
INLINE Mask v_equal(Vec a, Vec b) { return vceqq_f32(a, b); }
INLINE Vec v_select(Mask mask, Vec yes, Vec no) { return vbslq_f32(mask, yes, no); }

/* NEON's own maximum and minimum treat a NaN alike on either side, which callers do not expect. */
INLINE Vec v_max(Vec a, Vec b) { return v_select(v_less(b, a), a, b); }
INLINE Vec v_min(Vec a, Vec b) { return v_select(v_less(a, b), a, b); }

INLINE Vec v_zip_low(Vec a, Vec b) { return vzip1q_f32(a, b); }
INLINE Vec v_zip_high(Vec a, Vec b) { return vzip2q_f32(a, b); }

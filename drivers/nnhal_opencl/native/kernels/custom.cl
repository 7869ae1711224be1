/* What a custom operator's program starts with. Packages rely on every name here.
 *
 *   STORED   the element type of the first input, which is `half` for float16 and `uchar` for bool
 *   T        the type to compute in: float for float16, else STORED
 *   REAL     the type of float attributes: double if T is, else float
 *   WIDE     T for floats, and for integers ulong, in which arithmetic wraps around
 */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#if defined(NNHAL_FLOAT16)
#define LOAD(p, i) vload_half(i, p)
#define STORE(p, i, value) vstore_half_rte((float)(value), i, p)
#elif defined(NNHAL_BOOL)
#define LOAD(p, i) (p)[i]
#define STORE(p, i, value) ((p)[i] = (value) != 0)
#else
#define LOAD(p, i) (p)[i]
#define STORE(p, i, value) ((p)[i] = (T)(value))
#endif

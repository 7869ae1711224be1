/* The C library's functions. Where float32 has a vector kernel, only float64 is here. */
#include <math.h>

#include "loops/templates.h"

FAMILY(EACH_DOUBLE, UNARY, exp, exp(x))
FAMILY(EACH_DOUBLE, UNARY, expm1, expm1(x))
FAMILY(EACH_DOUBLE, UNARY, log, log(x))
FAMILY(EACH_DOUBLE, UNARY, log1p, log1p(x))
FAMILY(EACH_DOUBLE, UNARY, sqrt, sqrt(x))
FAMILY(EACH_DOUBLE, UNARY, rsqrt, 1 / sqrt(x))
FAMILY(EACH_DOUBLE, UNARY, tanh, tanh(x))
FAMILY(EACH_DOUBLE, UNARY, erf, erf(x))
FAMILY(EACH_FLOAT, UNARY, sin, _Generic(x, float: sinf, default: sin)(x))
FAMILY(EACH_FLOAT, UNARY, cos, _Generic(x, float: cosf, default: cos)(x))
FAMILY(EACH_FLOAT, UNARY, tan, tan(x))
FAMILY(EACH_FLOAT, UNARY, asin, asin(x))
FAMILY(EACH_FLOAT, UNARY, acos, acos(x))
FAMILY(EACH_FLOAT, UNARY, atan, atan(x))
FAMILY(EACH_FLOAT, UNARY, sinh, sinh(x))
FAMILY(EACH_FLOAT, UNARY, cosh, cosh(x))
FAMILY(EACH_FLOAT, UNARY, asinh, asinh(x))
FAMILY(EACH_FLOAT, UNARY, acosh, acosh(x))
FAMILY(EACH_FLOAT, UNARY, atanh, atanh(x))
FAMILY(EACH_FLOAT, BINARY, atan2, atan2(x, y))

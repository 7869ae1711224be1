/* Integers are computed as uint64_t, so that they wrap around. No divisor is zero. */
#include <math.h>

#include "loops/templates.h"

#define NUMERIC(form, name, of_integers, of_floats)                                                \
    EACH_INTEGER(form, name, of_integers)                                                          \
    EACH_FLOAT(form, name, of_floats) TABLE(EACH_NUMBER, name)

/* The least integer divided by -1 would trap. */
#define BY_MINUS_ONE (IS_SIGNED(T) && y == (T) - 1)
#define QUOTIENT (BY_MINUS_ONE ? (T)(0 - (uint64_t)x) : (T)(x / y))
#define REMAINDER (BY_MINUS_ONE ? 0 : (T)(x % y))
#define CROSSES_ZERO (REMAINDER != 0 && IS_NEGATIVE(x) != IS_NEGATIVE(y))

static uint64_t integer_power(uint64_t base, uint64_t exponent, bool negative) {
    if (negative)
        return base != 1 && base != UINT64_MAX ? 0 : exponent & 1 ? base : 1;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

static double float_modulo(double x, double y) {
    const double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/* From the exact remainder, as floor(x / y) is wrong where the quotient rounds to a whole number.
 */
static double float_floor_divide(double x, double y) {
    if (y == 0)
        return x / y;
    const double rest = fmod(x, y);
    const double quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
    if (quotient == 0)
        return copysign(0, x / y);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

#define OF_TYPE(function) _Generic(x, float: function##f, default: function)

NUMERIC(BINARY, add, (uint64_t)x + y, x + y)
NUMERIC(BINARY, sub, (uint64_t)x - y, x - y)
NUMERIC(BINARY, mul, (uint64_t)x *y, x *y)
NUMERIC(BINARY, div, QUOTIENT, x / y)
NUMERIC(BINARY, rem, REMAINDER, fmod(x, y))
NUMERIC(BINARY, floor_div, QUOTIENT - CROSSES_ZERO, float_floor_divide(x, y))
NUMERIC(BINARY, mod, REMAINDER + (CROSSES_ZERO ? y : 0), float_modulo(x, y))
NUMERIC(BINARY, pow, integer_power(x, y, IS_NEGATIVE(y)), OF_TYPE(pow)(x, y))
NUMERIC(BINARY, maximum, x > y ? x : y, x > y || isnan(x) ? x : y)
NUMERIC(BINARY, minimum, x < y ? x : y, x < y || isnan(x) ? x : y)
NUMERIC(UNARY, neg, 0 - (uint64_t)x, -x)
NUMERIC(UNARY, abs, IS_NEGATIVE(x) ? 0 - (uint64_t)x : (uint64_t)x, fabs(x))
NUMERIC(UNARY, sign, (x > 0) - IS_NEGATIVE(x), isnan(x) ? x : (x > 0) - (x < 0))
FAMILY(EACH_FLOAT, UNARY, floor, OF_TYPE(floor)(x))
FAMILY(EACH_FLOAT, UNARY, ceil, OF_TYPE(ceil)(x))
FAMILY(EACH_FLOAT, UNARY, round, OF_TYPE(rint)(x))
FAMILY(EACH_FLOAT, UNARY, trunc, OF_TYPE(trunc)(x))
FAMILY(EACH_SINGLE, UNARY, square, (x * x))
FAMILY(EACH_SINGLE, UNARY, cube, (x * x * x))

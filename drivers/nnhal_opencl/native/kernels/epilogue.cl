/* What follows a sum of products: a bias, an activation, and a tensor like the result.
 *
 * The activation is a clamp, unless the program is built with ACTIVATED. */

enum { HAS_BIAS = 1, ADDS_BEFORE = 2, ADDS_AFTER = 4, MULTIPLIES_AFTER = 8 };
#define EPILOGUE_ARGUMENTS                                                                         \
    int parts, global const T *bias, global const T *other, int activation, T alpha, T beta
#define EPILOGUE parts, bias, other, activation, alpha, beta

T finish(EPILOGUE_ARGUMENTS, T sum, int channel, int at) {
#ifdef REAL
    if (parts & HAS_BIAS) {
        sum += bias[channel];
    }
    if (parts & ADDS_BEFORE) {
        sum += other[at];
    }
#ifdef ACTIVATED
    sum = activated(activation, sum, alpha, beta);
#else
    sum = limited(sum, alpha, beta);
#endif
    if (parts & (ADDS_AFTER | MULTIPLIES_AFTER)) {
        sum = parts & ADDS_AFTER ? sum + other[at] : sum * other[at];
    }
#endif
    return sum;
}

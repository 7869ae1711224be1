#include "kernels/declarations.h"
#include "simd/functions.h"

/* One copy of a cell's long code serves whole and partial vectors. */
#define EACH_CELL_VECTOR(...)                                                                      \
    for (int64_t row = 0; row < cells.rows; row++) {                                               \
        for (int64_t unit = 0; unit < cells.count; unit += LANES) {                                \
            const int n = (int)lesser(LANES, cells.count - unit);                                  \
            const int64_t at = row * cells.units + unit, first = row * cells.width + unit;         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

/* These two take half as long as v_sigmoid and v_tanh, for one more unit in the last place. */
INLINE Vec gate_sigmoid(Vec x) { return 1 / one_plus_decay(v_clamp(x, v_set(-88.9f), v_set(87))); }

INLINE Vec gate_tanh(Vec x) {
    Vec exponent, rest = split_exp(v_min(v_set(20), v_abs(x + x)), &exponent);
    const Vec power = (Vec)((Bits)(exponent + (ROUNDER + 127)) << 23);
    const Vec growth = v_fma(power, rest, power - 1);
    return v_with_sign(v_abs(growth / (growth + 2)), x);
}

INLINE Vec gate_sum(const Cells *cells, int64_t first, int gate, int n) {
    const int64_t at = first + gate * cells->units;
    return v_load_part(cells->driven + at, n) + v_load_part(cells->fed + at, n);
}

void KERNEL(lstm_cells)(const Cells *given, float *state, float clip) {
    const Cells cells = *given;
    /* In one pass, the second tanh would make a chain too long for vectors to overlap. */
    EACH_CELL_VECTOR({
        const Vec admitted =
            gate_sigmoid(gate_sum(&cells, first, 0, n)) * gate_tanh(gate_sum(&cells, first, 2, n));
        const Vec kept = gate_sigmoid(gate_sum(&cells, first, 1, n)) * v_load_part(state + at, n);
        v_store_part(state + at, v_clamp(kept + admitted, v_set(-clip), v_set(clip)), n);
    })
    EACH_CELL_VECTOR({
        const Vec shown = gate_sigmoid(gate_sum(&cells, first, 3, n));
        v_store_part(cells.after + at, shown * gate_tanh(v_load_part(state + at, n)), n);
    })
}

void KERNEL(gru_cells)(const Cells *given, bool resets) {
    const Cells cells = *given;
    EACH_CELL_VECTOR({
        Vec past = v_load_part(cells.fed + first + 2 * cells.units, n);
        if (resets)
            past *= gate_sigmoid(gate_sum(&cells, first, 0, n));
        const Vec candidate =
            gate_tanh(v_load_part(cells.driven + first + 2 * cells.units, n) + past);
        const Vec update = gate_sigmoid(gate_sum(&cells, first, 1, n));
        v_store_part(cells.after + at,
                     update * v_load_part(cells.before + at, n) + (1 - update) * candidate, n);
    })
}

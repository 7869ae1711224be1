/* Partial loads and stores of narrow elements, for instruction sets that cannot mask them. */
#pragma once

/* Out of line, because unrolled kernels would hold hundreds of copies. Two moves that overlap
 * cover any count from one to two times their size. */
static __attribute__((noinline, unused)) void copy_few(void *to, const void *from, int count) {
    UNROLL for (int size = 16; size > 0; size /= 2) {
        if (count >= size) {
            memcpy(to, from, size);
            memcpy((char *)to + count - size, (const char *)from + count - size, size);
            return;
        }
    }
}

INLINE Bytes load_front(const void *p, int count, int usual) {
    if (count == usual) {
        Bytes x = {0};
        memcpy(&x, p, usual);
        return x;
    }
    Bytes few = {0};
    copy_few(&few, p, count);
    return few;
}

INLINE Bytes b_load(const void *p, int count) { return load_front(p, count, sizeof(Bytes)); }

/* Stores the first `count` bytes of `quarters` quarters of `x`, from quarter `first` on. */
INLINE void b_store(void *p, Bytes x, int first, int quarters, int count) {
    if (count == quarters * LANES) {
        memcpy(p, (const char *)&x + first * LANES, quarters * LANES);
    } else {
        const Bytes few = x;
        copy_few(p, (const char *)&few + first * LANES, count);
    }
}

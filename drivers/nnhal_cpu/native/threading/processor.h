/* What threads need from the processor and the system. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Frameworks leave threads flushing denormals, and results must not depend on who ran them. */
#if defined(__x86_64__)
enum { IEEE_FLOAT_MODE = 0x1f80 };
static inline uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static inline void spin_once(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
enum { IEEE_FLOAT_MODE = 0 };
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
static inline void spin_once(void) { __asm__ volatile("yield"); }
#else
enum { IEEE_FLOAT_MODE = 0 };
static inline uint64_t float_mode(void) { return IEEE_FLOAT_MODE; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
static inline void spin_once(void) {}
#endif

#pragma once

#include <nnhal/nnhal.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, nnhal_last_message());      \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define OK(call) EXPECT((call) == NNHAL_OK)

/* The element types in OpenCL C. */
#pragma once

#include <nnhal/driver.h>

/* `stored` is what memory holds, and `macros` is what `prelude.cl` expects. */
typedef struct ElementType {
    const char *name, *stored, *macros;
} ElementType;

#define SIGNED_TYPE(bits, type, limit)                                                             \
    [NNHAL_INT##bits] = {"INT" #bits, #type,                                                       \
                         " -DT=" #type " -DBITS=" #bits " -DSIGNED -DLEAST=" #limit                \
                         "_MIN -DGREATEST=" #limit "_MAX"}
#define UNSIGNED_TYPE(bits, type, limit)                                                           \
    [NNHAL_UINT##bits] = {"UINT" #bits, #type,                                                     \
                          " -DT=" #type " -DBITS=" #bits " -DLEAST=0 -DGREATEST=" #limit "_MAX"}
#define REAL_MACROS " -DREAL -DLEAST=-INFINITY -DGREATEST=INFINITY"

static inline const ElementType *element_type(nnhal_dtype dtype) {
    static const ElementType types[] = {
        [NNHAL_BOOL] = {"BOOL", "uchar", " -DT=uchar -DBITS=8 -DBOOLEAN -DLEAST=0 -DGREATEST=1"},
        SIGNED_TYPE(8, char, CHAR),
        SIGNED_TYPE(16, short, SHRT),
        SIGNED_TYPE(32, int, INT),
        SIGNED_TYPE(64, long, LONG),
        UNSIGNED_TYPE(8, uchar, UCHAR),
        UNSIGNED_TYPE(16, ushort, USHRT),
        UNSIGNED_TYPE(32, uint, UINT),
        UNSIGNED_TYPE(64, ulong, ULONG),
        [NNHAL_FLOAT16] = {"FLOAT16", "half", NULL},
        [NNHAL_FLOAT32] = {"FLOAT32", "float", " -DT=float" REAL_MACROS},
        [NNHAL_FLOAT64] = {"FLOAT64", "double", " -DT=double -DDOUBLE" REAL_MACROS},
        [NNHAL_BFLOAT16] = {"BFLOAT16", NULL, NULL},
    };
    return &types[dtype];
}

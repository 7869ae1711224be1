/* A device's built programs and their kernels, which last as long as the process. */
#pragma once

#include "device/hardware.h"

enum { MOST_SOURCE_PARTS = 32, KEY_SIZE = 512 };

/* `key` is a name, a space and the macros to build with, and tells all programs apart. */
typedef struct ProgramSource {
    char key[KEY_SIZE];
    int part_count;
    const char *parts[MOST_SOURCE_PARTS];
} ProgramSource;

typedef struct DeviceProgram {
    struct DeviceProgram *next;
    uint64_t digest;
    cl_program handle; /* NULL if it does not build */
    char log[NNHAL_MESSAGE_SIZE];
    struct DeviceKernel *kernels;
    unsigned char *binary;
    size_t binary_size;
    char key[];
} DeviceProgram;

/* A kernel that takes many registers allows smaller work-groups than its device. */
typedef struct DeviceKernel {
    struct DeviceKernel *next;
    DeviceProgram *program;
    const char *name;
    cl_kernel handle;
    size_t most_items;
    cl_ulong local_bytes;
} DeviceKernel;

/* Builds the program on first use. NNHAL_UNSUPPORTED, with the compiler's first error, if it does
 * not build or lacks the kernel. `name` must last for good. */
nnhal_status ocl_find_kernel(Hardware *hardware, const ProgramSource *source, const char *name,
                             const DeviceKernel **kernel, nnhal_error *error);

/* Sets the program's `binary`, which then stays as it is. */
nnhal_status ocl_fetch_binary(Hardware *hardware, DeviceProgram *program, nnhal_error *error);
/* Takes a binary in place of building the source. False if the runtime rejects it. */
bool ocl_load_binary(Hardware *hardware, const char *key, const void *binary, size_t size);

/* The devices, with the queues and built programs that all models in the process share. */
#pragma once

#include <pthread.h>

#include "device/library.h"

/* What a plan may rely on. `half_math` says whether products can, or are to, be in 16 bits. */
typedef struct Limits {
    bool is_cpu, doubles, half_math;
    int64_t work_group_size, local_bytes, buffer_bytes;
} Limits;

/* Many GPUs can copy in both directions while they compute. */
typedef enum QueueKind { QUEUE_RUNS, QUEUE_UPLOADS, QUEUE_DOWNLOADS, QUEUE_COUNT } QueueKind;

/* An in-order queue of the device, and the thread that feeds it work which has a fence. */
typedef struct Queue {
    cl_command_queue handle;
    bool has_thread;
    pthread_cond_t has_work;
    nnhal_fence *ready;
} Queue;

typedef struct Hardware {
    nnhal_device info;
    char name[12], description[NNHAL_MESSAGE_SIZE], fingerprint[NNHAL_MESSAGE_SIZE / 2];
    cl_platform_id platform;
    cl_device_id id;
    cl_ulong float_features, memory_bytes;
    Limits limits;

    /* From ocl_open_hardware on. */
    bool tried;
    nnhal_error outcome;
    cl_context context;
    Queue queues[QUEUE_COUNT];
    /* For an argument that is absent or empty: OpenCL has no empty buffers. */
    cl_mem placeholder;
    /* Held for a whole run, since kernels keep their arguments. */
    pthread_mutex_t running;
    pthread_mutex_t building;
    struct DeviceProgram *programs;
} Hardware;

/* The devices that can build our kernels, GPUs first. */
nnhal_status ocl_get_devices(const nnhal_device *const **devices, uint32_t *count,
                             nnhal_error *error);
nnhal_status ocl_find_hardware(uint32_t device, Hardware **hardware, nnhal_error *error);
/* The same, with its context and queues. */
nnhal_status ocl_open_hardware(uint32_t device, Hardware **hardware, nnhal_error *error);

/* A buffer of `size` bytes, which is not 0. With `contents`, kernels can only read it. */
nnhal_status ocl_create_buffer(const Hardware *hardware, uint64_t size, const void *contents,
                               cl_mem *buffer, nnhal_error *error);

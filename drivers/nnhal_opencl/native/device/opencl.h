/* The part of OpenCL 1.2 that the driver uses, so that building it takes no SDK. A test holds every
 * line of it to the Khronos headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define OPENCL_ERRORS(X)                                                                           \
    X(CL_DEVICE_NOT_AVAILABLE, -2)                                                                 \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                        \
    X(CL_OUT_OF_RESOURCES, -5)                                                                     \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_BUILD_PROGRAM_FAILURE, -11)                                                               \
    X(CL_MISALIGNED_SUB_BUFFER_OFFSET, -13)                                                        \
    X(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14)                                           \
    X(CL_INVALID_VALUE, -30)                                                                       \
    X(CL_INVALID_COMMAND_QUEUE, -36)                                                               \
    X(CL_INVALID_KERNEL_NAME, -46)                                                                 \
    X(CL_INVALID_WORK_GROUP_SIZE, -54)                                                             \
    X(CL_INVALID_BUFFER_SIZE, -61)

#define OPENCL_CONSTANTS(X)                                                                        \
    OPENCL_ERRORS(X)                                                                               \
    X(CL_SUCCESS, 0)                                                                               \
    X(CL_COMPLETE, 0)                                                                              \
    X(CL_PLATFORM_VERSION, 0x0901)                                                                 \
    X(CL_PLATFORM_NAME, 0x0902)                                                                    \
    X(CL_DEVICE_TYPE_CPU, 2)                                                                       \
    X(CL_DEVICE_TYPE_GPU, 4)                                                                       \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)                                                               \
    X(CL_DEVICE_TYPE, 0x1000)                                                                      \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                       \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)                                                       \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                                                        \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                          \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                           \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                            \
    X(CL_DEVICE_ENDIAN_LITTLE, 0x1026)                                                             \
    X(CL_DEVICE_AVAILABLE, 0x1027)                                                                 \
    X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028)                                                        \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_DRIVER_VERSION, 0x102D)                                                                   \
    X(CL_DEVICE_PROFILE, 0x102E)                                                                   \
    X(CL_DEVICE_VERSION, 0x102F)                                                                   \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                                                                \
    X(CL_FP_DENORM, 1)                                                                             \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128)                                                    \
    X(CL_QUEUE_PROFILING_ENABLE, 2)                                                                \
    X(CL_CONTEXT_PLATFORM, 0x1084)                                                                 \
    X(CL_MEM_READ_WRITE, 1)                                                                        \
    X(CL_MEM_WRITE_ONLY, 2)                                                                        \
    X(CL_MEM_READ_ONLY, 4)                                                                         \
    X(CL_MEM_ALLOC_HOST_PTR, 16)                                                                   \
    X(CL_MEM_COPY_HOST_PTR, 32)                                                                    \
    X(CL_MEM_OBJECT_BUFFER, 0x10F0)                                                                \
    X(CL_MEM_TYPE, 0x1100)                                                                         \
    X(CL_MEM_FLAGS, 0x1101)                                                                        \
    X(CL_MEM_SIZE, 0x1102)                                                                         \
    X(CL_MEM_CONTEXT, 0x1106)                                                                      \
    X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)                                                         \
    X(CL_MEM_OFFSET, 0x1108)                                                                       \
    X(CL_MAP_READ, 1)                                                                              \
    X(CL_MAP_WRITE, 2)                                                                             \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                             \
    X(CL_PROGRAM_BINARIES, 0x1166)                                                                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                \
    X(CL_KERNEL_NUM_ARGS, 0x1191)                                                                  \
    X(CL_KERNEL_ARG_TYPE_NAME, 0x1198)                                                             \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)                                                           \
    X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)                                                            \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)                                                   \
    X(CL_BUFFER_CREATE_TYPE_REGION, 0x1220)                                                        \
    X(CL_PROFILING_COMMAND_START, 0x1282)                                                          \
    X(CL_PROFILING_COMMAND_END, 0x1283)

/* The last parameters of a query, and of a command. */
#define OPENCL_ANSWER cl_uint, size_t, void *, size_t *
#define OPENCL_EVENTS cl_uint, const cl_event *, cl_event *

/* Each with its place in the dispatch table of a vendor's library, its result and its parameters.
 */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(GetPlatformIDs, 0, cl_int, (cl_uint, cl_platform_id *, cl_uint *))                           \
    X(GetPlatformInfo, 1, cl_int, (cl_platform_id, OPENCL_ANSWER))                                 \
    X(GetDeviceIDs, 2, cl_int, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *))     \
    X(GetDeviceInfo, 3, cl_int, (cl_device_id, OPENCL_ANSWER))                                     \
    X(CreateContext, 4, cl_context,                                                                \
      (const intptr_t *, cl_uint, const cl_device_id *,                                            \
       void (*)(const char *, const void *, size_t, void *), void *, cl_int *))                    \
    X(CreateCommandQueue, 9, cl_command_queue, (cl_context, cl_device_id, cl_ulong, cl_int *))     \
    X(CreateBuffer, 14, cl_mem, (cl_context, cl_ulong, size_t, void *, cl_int *))                  \
    X(RetainMemObject, 17, cl_int, (cl_mem))                                                       \
    X(ReleaseMemObject, 18, cl_int, (cl_mem))                                                      \
    X(GetMemObjectInfo, 20, cl_int, (cl_mem, OPENCL_ANSWER))                                       \
    X(CreateProgramWithSource, 26, cl_program,                                                     \
      (cl_context, cl_uint, const char **, const size_t *, cl_int *))                              \
    X(CreateProgramWithBinary, 27, cl_program,                                                     \
      (cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **,          \
       cl_int *, cl_int *))                                                                        \
    X(ReleaseProgram, 29, cl_int, (cl_program))                                                    \
    X(BuildProgram, 30, cl_int,                                                                    \
      (cl_program, cl_uint, const cl_device_id *, const char *, void (*)(cl_program, void *),      \
       void *))                                                                                    \
    X(GetProgramInfo, 32, cl_int, (cl_program, OPENCL_ANSWER))                                     \
    X(GetProgramBuildInfo, 33, cl_int, (cl_program, cl_device_id, OPENCL_ANSWER))                  \
    X(CreateKernel, 34, cl_kernel, (cl_program, const char *, cl_int *))                           \
    X(SetKernelArg, 38, cl_int, (cl_kernel, cl_uint, size_t, const void *))                        \
    X(GetKernelInfo, 39, cl_int, (cl_kernel, OPENCL_ANSWER))                                       \
    X(GetKernelWorkGroupInfo, 40, cl_int, (cl_kernel, cl_device_id, OPENCL_ANSWER))                \
    X(WaitForEvents, 41, cl_int, (cl_uint, const cl_event *))                                      \
    X(GetEventInfo, 42, cl_int, (cl_event, OPENCL_ANSWER))                                         \
    X(ReleaseEvent, 44, cl_int, (cl_event))                                                        \
    X(GetEventProfilingInfo, 45, cl_int, (cl_event, OPENCL_ANSWER))                                \
    X(Flush, 46, cl_int, (cl_command_queue))                                                       \
    X(Finish, 47, cl_int, (cl_command_queue))                                                      \
    X(EnqueueReadBuffer, 48, cl_int,                                                               \
      (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, OPENCL_EVENTS))                  \
    X(EnqueueWriteBuffer, 49, cl_int,                                                              \
      (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, OPENCL_EVENTS))            \
    X(EnqueueCopyBuffer, 50, cl_int,                                                               \
      (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, OPENCL_EVENTS))                   \
    X(EnqueueMapBuffer, 56, void *,                                                                \
      (cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, OPENCL_EVENTS, cl_int *))      \
    X(EnqueueUnmapMemObject, 58, cl_int, (cl_command_queue, cl_mem, void *, OPENCL_EVENTS))        \
    X(EnqueueNDRangeKernel, 59, cl_int,                                                            \
      (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *,       \
       OPENCL_EVENTS))                                                                             \
    X(CreateSubBuffer, 82, cl_mem, (cl_mem, cl_ulong, cl_uint, const void *, cl_int *))            \
    X(GetKernelArgInfo, 101, cl_int, (cl_kernel, cl_uint, OPENCL_ANSWER))                          \
    X(EnqueueFillBuffer, 102, cl_int,                                                              \
      (cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, OPENCL_EVENTS))

#define DECLARE_CONSTANT(name, value) name = value,
enum { OPENCL_CONSTANTS(DECLARE_CONSTANT) };

#define DECLARE_FUNCTION(name, place, result, parameters) result(*name) parameters;
typedef struct OpenCL {
    OPENCL_FUNCTIONS(DECLARE_FUNCTION)
} OpenCL;

/* An OpenCL library that passes calls on to the one that it is linked with, but describes its
 * device as a small GPU with no float64, counts what it is asked for, and fails on request. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "device/opencl.h"

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* `kernel_items` is the largest work-group of any kernel, as where registers are few. */
_Atomic int64_t held_bytes, builds, launches, largest_group, launch_error, kernel_items = 256;

cl_int clGetMemObjectInfo(cl_mem, OPENCL_ANSWER);

cl_int clGetDeviceInfo(cl_device_id id, cl_uint query, size_t size, void *answer, size_t *used) {
    const cl_int code = NEXT(clGetDeviceInfo)(id, query, size, answer, used);
    if (query == CL_DEVICE_TYPE)
        *(cl_ulong *)answer = CL_DEVICE_TYPE_GPU;
    if (query == CL_DEVICE_MAX_WORK_GROUP_SIZE)
        *(size_t *)answer = 256;
    if (query == CL_DEVICE_LOCAL_MEM_SIZE)
        *(cl_ulong *)answer = 16 << 10;
    if (query == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        *(cl_ulong *)answer = 4 << 20;
    if (query == CL_DEVICE_EXTENSIONS)
        strcpy(answer, "cl_khr_fp16");
    return code;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_uint query, size_t size,
                                void *answer, size_t *used) {
    const cl_int code = NEXT(clGetKernelWorkGroupInfo)(kernel, id, query, size, answer, used);
    if (query == CL_KERNEL_WORK_GROUP_SIZE)
        *(size_t *)answer = kernel_items;
    return code;
}

cl_mem clCreateBuffer(cl_context context, cl_ulong flags, size_t size, void *data, cl_int *code) {
    held_bytes += size;
    return NEXT(clCreateBuffer)(context, flags, size, data, code);
}

cl_int clReleaseMemObject(cl_mem buffer) {
    size_t size = 0;
    NEXT(clGetMemObjectInfo)(buffer, CL_MEM_SIZE, sizeof size, &size, NULL);
    held_bytes -= size;
    return NEXT(clReleaseMemObject)(buffer);
}

/* The real device may lack cl_khr_fp16, so products stay in float32. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **parts,
                                     const size_t *sizes, cl_int *code) {
    const char *all[count + 1];
    all[0] = "#undef HALF_MATH\n";
    memcpy(all + 1, parts, count * sizeof *parts);
    builds++;
    return NEXT(clCreateProgramWithSource)(context, count + 1, all, sizes, code);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *all, const size_t *group,
                              cl_uint count, const cl_event *waits, cl_event *event) {
    if (launch_error)
        return launch_error;
    launches++;
    if ((int64_t)*group > largest_group)
        largest_group = *group;
    return NEXT(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, all, group, count, waits,
                                        event);
}

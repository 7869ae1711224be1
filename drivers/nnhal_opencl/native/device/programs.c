#include "device/programs.h"

#include "base/digest.h"

static DeviceProgram *known_program(const Hardware *hardware, const char *key) {
    const uint64_t digest = digest_text(0, key);
    DeviceProgram *program = hardware->programs;
    while (program && (program->digest != digest || strcmp(program->key, key)))
        program = program->next;
    return program;
}

static DeviceProgram *add_program(Hardware *hardware, const char *key) {
    DeviceProgram *program = calloc(1, sizeof *program + strlen(key) + 1);
    if (program) {
        program->digest = digest_text(0, strcpy(program->key, key));
        program->next = hardware->programs;
        hardware->programs = program;
    }
    return program;
}

static cl_int build(const Hardware *hardware, cl_program handle, const char *key) {
    char options[KEY_SIZE + 128];
    const bool rounds = hardware->float_features & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w%s%s",
             rounds ? " -cl-fp32-correctly-rounded-divide-sqrt" : "", key + strcspn(key, " "));
    return ocl.BuildProgram(handle, 1, &hardware->id, options, NULL, NULL);
}

/* From the line of the first error on, as a message is short. */
static void keep_log(const Hardware *hardware, cl_program handle, DeviceProgram *program) {
    size_t size = 0;
    ocl.GetProgramBuildInfo(handle, hardware->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(1, size + 1);
    if (!log)
        return;
    ocl.GetProgramBuildInfo(handle, hardware->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    const char *first = strstr(log, "error");
    while (first && first > log && first[-1] != '\n')
        first--;
    snprintf(program->log, sizeof program->log, "%s", first ? first : log);
    free(log);
}

/* An error in the source is remembered, since each of many shapes would wait for the same one. */
static nnhal_status build_source(Hardware *hardware, const ProgramSource *source,
                                 DeviceProgram **program, nnhal_error *error) {
    cl_int code;
    cl_program handle = ocl.CreateProgramWithSource(hardware->context, source->part_count,
                                                    (const char **)source->parts, NULL, &code);
    OCL_TRY(ocl_check(code, "create a program", error));
    code = build(hardware, handle, source->key);
    const bool settled = code == CL_SUCCESS || code == CL_BUILD_PROGRAM_FAILURE;
    *program = settled ? add_program(hardware, source->key) : NULL;
    if (*program && code == CL_SUCCESS) {
        (*program)->handle = handle;
        return NNHAL_OK;
    }
    if (*program)
        keep_log(hardware, handle, *program);
    ocl.ReleaseProgram(handle);
    if (!settled)
        return ocl_check(code, "build a program", error);
    return *program ? NNHAL_OK : ocl_no_memory(error);
}

static nnhal_status find_kernel(Hardware *hardware, const ProgramSource *source, const char *name,
                                const DeviceKernel **found, nnhal_error *error) {
    DeviceProgram *program = known_program(hardware, source->key);
    if (!program)
        OCL_TRY(build_source(hardware, source, &program, error));
    if (!program->handle)
        return nnhal_fail(error, NNHAL_UNSUPPORTED, -1, "does not build: %.230s", program->log);
    for (*found = program->kernels; *found; *found = (*found)->next)
        if (!strcmp((*found)->name, name))
            return NNHAL_OK;
    DeviceKernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return ocl_no_memory(error);
    cl_int code;
    const cl_kernel handle = ocl.CreateKernel(program->handle, name, &code);
    if (code != CL_SUCCESS) {
        free(kernel);
        return code == CL_INVALID_KERNEL_NAME
                   ? nnhal_fail(error, NNHAL_UNSUPPORTED, -1, "has no function `%s`", name)
                   : ocl_check(code, "create a kernel", error);
    }
    *kernel = (DeviceKernel){program->kernels, program, name, handle, 0, 0};
    ocl.GetKernelWorkGroupInfo(handle, hardware->id, CL_KERNEL_WORK_GROUP_SIZE,
                               sizeof kernel->most_items, &kernel->most_items, NULL);
    ocl.GetKernelWorkGroupInfo(handle, hardware->id, CL_KERNEL_LOCAL_MEM_SIZE,
                               sizeof kernel->local_bytes, &kernel->local_bytes, NULL);
    *found = program->kernels = kernel;
    return NNHAL_OK;
}

nnhal_status ocl_find_kernel(Hardware *hardware, const ProgramSource *source, const char *name,
                             const DeviceKernel **kernel, nnhal_error *error) {
    pthread_mutex_lock(&hardware->building);
    const nnhal_status status = find_kernel(hardware, source, name, kernel, error);
    pthread_mutex_unlock(&hardware->building);
    return status;
}

static cl_int fetch_binary(DeviceProgram *program) {
    size_t size = 0;
    cl_int code =
        ocl.GetProgramInfo(program->handle, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    unsigned char *binary = code == CL_SUCCESS ? calloc(1, size + 1) : NULL;
    if (!binary)
        return code == CL_SUCCESS ? CL_OUT_OF_HOST_MEMORY : code;
    code = ocl.GetProgramInfo(program->handle, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    if (code == CL_SUCCESS)
        program->binary = binary, program->binary_size = size;
    else
        free(binary);
    return code;
}

nnhal_status ocl_fetch_binary(Hardware *hardware, DeviceProgram *program, nnhal_error *error) {
    pthread_mutex_lock(&hardware->building);
    const cl_int code = program->binary ? CL_SUCCESS : fetch_binary(program);
    pthread_mutex_unlock(&hardware->building);
    return ocl_check(code, "give a program's binary", error);
}

static bool load_binary(Hardware *hardware, const char *key, const unsigned char *binary,
                        size_t size) {
    cl_int code;
    cl_program handle = ocl.CreateProgramWithBinary(hardware->context, 1, &hardware->id, &size,
                                                    &binary, NULL, &code);
    if (code != CL_SUCCESS)
        return false;
    DeviceProgram *program =
        build(hardware, handle, key) == CL_SUCCESS ? add_program(hardware, key) : NULL;
    if (program)
        program->handle = handle;
    else
        ocl.ReleaseProgram(handle);
    return program != NULL;
}

bool ocl_load_binary(Hardware *hardware, const char *key, const void *binary, size_t size) {
    pthread_mutex_lock(&hardware->building);
    const bool loaded = known_program(hardware, key) || load_binary(hardware, key, binary, size);
    pthread_mutex_unlock(&hardware->building);
    return loaded;
}

#include "device/library.h"

#include <time.h>
#ifdef __linux__
#include <link.h>
#include <sys/auxv.h>
#endif

#include "base/system.h"

OpenCL ocl;

/* The loader that leads to every installed runtime, and where there is none, a vendor's own. */
static const char *const usual_names[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
    "libOpenCL.so.1", "libOpenCL.so",          "libGLES_mali.so",
    "libmali.so",     "libnvidia-opencl.so.1", "libpocl.so.2",
#endif
};

#define DESCRIBE_FUNCTION(name, place, result, parameters)                                         \
    {"cl" #name, place, offsetof(OpenCL, name)},
static const struct {
    const char *name;
    int place;
    size_t offset;
} functions[] = {OPENCL_FUNCTIONS(DESCRIBE_FUNCTION)};

static void set_function(int index, void *address) {
    memcpy((char *)&ocl + functions[index].offset, &address, sizeof address);
}

/* A library that is meant for a loader exports little. Its platform starts with its table. */
static bool take_dispatch_table(void *library) {
    void *(*find_extension)(const char *);
    void *address = find_symbol(library, "clGetExtensionFunctionAddress");
    memcpy(&find_extension, &address, sizeof address);
    if (!address || !(address = find_extension("clIcdGetPlatformIDsKHR")))
        return false;
    set_function(0, address);
    cl_platform_id platform = NULL;
    if (ocl.GetPlatformIDs(1, &platform, NULL) != CL_SUCCESS || !platform)
        return false;
    for (int i = 1; i < LENGTH(functions); i++)
        set_function(i, (*(void ***)platform)[functions[i].place]);
    return true;
}

static nnhal_status take_functions(void *library, const char *name, nnhal_error *error) {
    for (int i = 0; i < LENGTH(functions); i++) {
        void *address = find_symbol(library, functions[i].name);
        if (!address && take_dispatch_table(library))
            return NNHAL_OK;
        if (!address)
            return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                              "%.150s offers no OpenCL 1.2 platform: it lacks %s", name,
                              functions[i].name);
        set_function(i, address);
    }
    return NNHAL_OK;
}

/* A runtime would bring a second C library into such a program, and crash it with its threads. */
static bool is_linked_statically(void) {
#ifdef __linux__
    const ElfW(Phdr) *headers = (const void *)getauxval(AT_PHDR);
    for (unsigned long i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return false;
    return true;
#else
    return false;
#endif
}

nnhal_status ocl_open_library(nnhal_error *error) {
    if (is_linked_statically())
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                          "a wholly static program cannot load OpenCL; link the C library "
                          "dynamically");
    char reason[NNHAL_MESSAGE_SIZE];
    const char *chosen = getenv("NNHAL_OPENCL_LIBRARY");
    if (chosen && *chosen) {
        void *library = load_library(chosen, reason, sizeof reason);
        return library ? take_functions(library, chosen, error)
                       : nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                                    "cannot load NNHAL_OPENCL_LIBRARY: %.200s", reason);
    }
    for (int i = 0; i < LENGTH(usual_names); i++) {
        void *library = load_library(usual_names[i], reason, sizeof reason);
        if (library && take_functions(library, usual_names[i], error) == NNHAL_OK)
            return NNHAL_OK;
    }
    return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                      "there is no OpenCL library: %s does not load. Install your GPU's OpenCL "
                      "runtime, or PoCL (Debian's pocl-opencl-icd) to run on the CPU, or give the "
                      "library's path in NNHAL_OPENCL_LIBRARY",
                      usual_names[0]);
}

static const char *name_of(cl_int code) {
#define NAME_ERROR(name, value)                                                                    \
    if (code == name)                                                                              \
        return #name;
    OPENCL_ERRORS(NAME_ERROR)
    return "an error";
}

/* CL_OUT_OF_RESOURCES may as well mean that a kernel has crashed. */
nnhal_status ocl_check(cl_int code, const char *action, nnhal_error *error) {
    if (code == CL_SUCCESS)
        return NNHAL_OK;
    const bool full = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
    const nnhal_status status = full                              ? NNHAL_OUT_OF_MEMORY
                                : code == CL_DEVICE_NOT_AVAILABLE ? NNHAL_UNAVAILABLE
                                                                  : NNHAL_FAILED;
    return nnhal_fail(error, status, -1, "OpenCL cannot %s: %s (%d)", action, name_of(code), code);
}

nnhal_status ocl_no_memory(nnhal_error *error) {
    return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "the host is out of memory");
}

cl_int ocl_finish_event(cl_event event) {
    cl_int code = ocl.WaitForEvents(1, &event), state = CL_COMPLETE;
    if (code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        ocl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    ocl.ReleaseEvent(event);
    return state < 0 ? state : code;
}

int64_t ocl_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

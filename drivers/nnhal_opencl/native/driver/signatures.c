/* A mistake in a package is no failure of the device, which fallback would hide. */
#include "driver/driver.h"
#include "lowerings/element_types.h"

/* As a prototype spells it: with no spaces, and `u` for `unsigned`. */
static void normalise(char *type) {
    char *to = type;
    for (const char *from = type; *from; from++) {
        const bool is_unsigned = !strncmp(from, "unsigned ", 9);
        if (*from != ' ')
            *to++ = *from;
        from += is_unsigned ? 8 : 0;
    }
    *to = '\0';
}

/* The name of a typedef tells nothing. */
static bool is_plain(const char *type) {
    const size_t length = strcspn(type, "*");
    for (nnhal_dtype dtype = NNHAL_BOOL; dtype <= NNHAL_FLOAT64; dtype++) {
        const char *name = element_type(dtype)->stored;
        if (strlen(name) == length && !strncmp(name, type, length))
            return true;
    }
    return false;
}

#define DISAGREES "the OpenCL kernel of %s disagrees with its prototype: "

nnhal_status ocl_check_signature(const Step *step, cl_kernel kernel, nnhal_error *error) {
    const CustomKernel *custom = step->launch.custom;
    cl_uint count = 0;
    ocl.GetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    if (count != (cl_uint)step->argument_count)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, step->operation,
                          DISAGREES "it has %u parameters, but gets %d: the count, two for each "
                                    "tensor, list and string, and one for each other attribute",
                          custom->name, count, step->argument_count);
    for (cl_uint i = 0; i < count; i++) {
        char found[64];
        const Parameter *wanted = &custom->parameters[i];
        /* A binary need not know, and was checked before it was exported. */
        if (ocl.GetKernelArgInfo(kernel, i, CL_KERNEL_ARG_TYPE_NAME, sizeof found, found, NULL))
            continue;
        normalise(found);
        /* An absent input may be any pointer. */
        const bool fits =
            *wanted->type == '*' ? !!strchr(found, '*') : !strcmp(found, wanted->type);
        if (is_plain(found) && !fits)
            return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, step->operation,
                              DISAGREES "parameter %u, for %s, is %s, not %s", custom->name, i + 1,
                              wanted->role, found, wanted->type);
    }
    return NNHAL_OK;
}

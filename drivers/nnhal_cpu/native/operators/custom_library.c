#include "operators/custom_library.h"

#include <stdio.h>
#include <string.h>

#include "base/dtypes.h"
#include "base/error.h"
#include "base/sizes.h"
#include "base/system.h"

#define AGREE(condition, format, ...)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(error, NNHAL_INVALID_ARGUMENT, "the kernel of %s.%s " format,              \
                        operation->domain, operation->name, __VA_ARGS__);                          \
    } while (0)
#define DISAGREES "disagrees with its prototype: "

typedef const nnhal_cpu_kernel *const *GetKernels(void);

/* What follows `prefix` in `text`, or NULL. */
static const char *after(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool is_named(const nnhal_cpu_kernel *kernel, const nnhal_operation *operation) {
    const char *rest = after(after(after(kernel->name, operation->domain), "."), operation->name);
    return rest && !*rest && kernel->version == operation->version;
}

static const char *kind_name(nnhal_attribute_kind kind) {
    return kind == NNHAL_ATTRIBUTE_INTS     ? "ints"
           : kind == NNHAL_ATTRIBUTE_FLOATS ? "floats"
                                            : "string";
}

static nnhal_status compare(const nnhal_cpu_kernel *kernel, const nnhal_operation *operation,
                            nnhal_error *error) {
    AGREE(kernel->least_inputs <= operation->input_count &&
              operation->input_count <= kernel->most_inputs,
          DISAGREES "it takes %u to %u inputs, not %u", kernel->least_inputs, kernel->most_inputs,
          operation->input_count);
    AGREE(kernel->output_count == operation->output_count, DISAGREES "it gives %u outputs, not %u",
          kernel->output_count, operation->output_count);
    for (nnhal_dtype dtype = 1; dtype < DTYPE_END; dtype++)
        AGREE(!(operation->kernel->dtypes & ~kernel->dtypes & DTYPE_BIT(dtype)),
              DISAGREES "it is declared for %s, which its table lacks", dtype_name(dtype));
    const char *rest = kernel->attributes ? kernel->attributes : "";
    for (uint32_t i = 0; i < operation->attribute_count; i++) {
        const char *name = operation->attributes[i]->name;
        const char *kind = kind_name(operation->attributes[i]->kind);
        rest = after(after(after(after(rest, i ? "," : ""), name), ":"), kind);
        AGREE(rest, DISAGREES "its attribute %u must be %s:%s", i + 1, name, kind);
    }
    AGREE(!*rest, DISAGREES "it has more attributes: %s", rest + (*rest == ','));
    return NNHAL_OK;
}

nnhal_status find_custom_kernel(const nnhal_operation *operation, const nnhal_cpu_kernel **kernel,
                                nnhal_error *error) {
    const char *path = operation->kernel->path;
    char reason[NNHAL_MESSAGE_SIZE];
    void *library = load_library(path, reason, sizeof reason);
    AGREE(library, "cannot be loaded: %s", reason);
    GetKernels *get_kernels = (GetKernels *)find_symbol(library, "nnhal_get_cpu_kernels");
    AGREE(get_kernels, "does not export nnhal_get_cpu_kernels: %s", path);
    for (const nnhal_cpu_kernel *const *entry = get_kernels(); entry && *entry; entry++) {
        AGREE((*entry)->abi_version == NNHAL_CPU_KERNEL_VERSION,
              "is for version %u of cpu_kernel.h, and this nnhal has version %u. Rebuild it.",
              (*entry)->abi_version, NNHAL_CPU_KERNEL_VERSION);
        AGREE(NNHAL_HAS(nnhal_cpu_kernel, *entry, run) && (*entry)->run,
              "has an incomplete table: %s", path);
        if (is_named(*entry, operation))
            return compare(*kernel = *entry, operation, error);
    }
    AGREE(false, DISAGREES "there is none of that name and version %u in %s", operation->version,
          path);
}

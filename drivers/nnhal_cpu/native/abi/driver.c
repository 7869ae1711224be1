#include "abi/entries.h"

static nnhal_status get_devices(const nnhal_device *const **devices, uint32_t *count,
                                nnhal_error *error) {
    static const nnhal_device device = {sizeof device, NNHAL_KIND_CPU, "",
                                        "the host's processor, through native kernels"};
    static const nnhal_device *const list[] = {&device};
    (void)error;
    *devices = list;
    *count = LENGTH(list);
    return NNHAL_OK;
}

const nnhal_driver *nnhal_cpu_driver(void) {
    static const nnhal_driver driver = {
        .struct_size = sizeof driver,
        .abi_version = NNHAL_ABI_VERSION,
        .feature_level = NNHAL_FEATURE_LEVEL,
        .name = "cpu",
        .version = DRIVER_VERSION,
        .get_devices = get_devices,
        .get_traits = get_traits,
        .get_support = get_support,
        .create_context = create_context,
        .release_context = release_context,
        .prepare = prepare,
        .release_partition = release_partition,
        .execute = execute,
        .export_partition = export_partition,
        .import_partition = import_partition,
        .export_tuning = export_tuning,
        .describe_partition = describe_partition,
        .build_id = DRIVER_BUILD_ID,
    };
    return &driver;
}

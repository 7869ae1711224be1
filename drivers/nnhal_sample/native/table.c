/* The driver's table, and its answers about the device. */
#include "sample.h"

/* The device is listed even without the card, so that a build machine can compile for it. */
static nnhal_status get_devices(const nnhal_device *const **devices, uint32_t *count,
                                nnhal_error *error) {
    (void)error;
    static const nnhal_device card = {sizeof card, NNHAL_KIND_TOOL, "",
                                      "a simulated accelerator for int8 and float16"};
    static const nnhal_device absent = {sizeof absent, NNHAL_KIND_TOOL, "",
                                        "unplugged: it can compile, but not run"};
    static const nnhal_device *const choices[] = {&card, &absent};
    *devices = &choices[!hw_present()];
    *count = 1;
    return NNHAL_OK;
}

static nnhal_status get_traits(uint32_t device, const nnhal_settings *settings,
                               nnhal_traits *traits, nnhal_error *error) {
    (void)device;
    options chosen;
    if (read_options(settings, &chosen, error))
        return error->code;
    traits->ignored_settings = NNHAL_SETTING_THREADS | NNHAL_SETTING_PREFERENCE;
    snprintf(traits->fingerprint, sizeof traits->fingerprint, "revision %d", chosen.revision);
    traits->abilities = NNHAL_ABILITY_INTERRUPTIBLE | NNHAL_ABILITY_TARGETS;
    /* An older host has no room for these, and calls neither `copy` nor `enqueue`. */
    if (NNHAL_HAS(nnhal_traits, traits, padding))
        traits->alignment = traits->padding = HW_BURST;
    return NNHAL_OK;
}

/* The compiler's own front end answers, so a claim cannot differ from what it can compile. */
static nnhal_status get_support(uint32_t device, const nnhal_settings *settings,
                                const nnhal_graph *graph, nnhal_support *const *answers,
                                nnhal_error *error) {
    (void)device, (void)settings;
    if (nnhal_check_graph(graph, error))
        return error->code;
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const char *reason = lower(graph, graph->operations[i], &(hw_instruction){0});
        if (reason)
            snprintf(answers[i]->reason, sizeof answers[i]->reason, "%s", reason);
        else
            answers[i]->supported = 1;
    }
    return NNHAL_OK;
}

static const nnhal_driver table = {
    .struct_size = sizeof table,
    .abi_version = NNHAL_ABI_VERSION,
    .feature_level = NNHAL_FEATURE_LEVEL,
    .name = "sample",
    .version = "1.0",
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
    .describe_partition = describe_partition,
    .wait_fence = wait_fence,
    .release_fence = release_fence,
    .enqueue = enqueue,
    .allocate = allocate,
    .release_memory = release_memory,
    .copy = copy,
    .map_memory = map_memory,
    .unmap_memory = unmap_memory,
    .import_memory = import_memory,
    .export_memory = export_memory,
};

const nnhal_driver *nnhal_get_driver(void) { return &table; }

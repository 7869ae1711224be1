/* The driver's table, and its contexts. */
#include "device/buffers.h"
#include "device/fences.h"
#include "driver/driver.h"
#include "lowerings/translation.h"

static nnhal_status get_support(uint32_t device, const nnhal_settings *settings,
                                const nnhal_graph *graph, nnhal_support *const *answers,
                                nnhal_error *error) {
    Hardware *hardware;
    Limits limits;
    OCL_TRY(ocl_find_hardware(device, &hardware, error));
    OCL_TRY(ocl_read_settings(hardware, settings, &limits, error));
    return ocl_answer_support(&limits, graph, answers, error);
}

static void release_context(nnhal_context *context) {
    ocl_shrink_arena(&context->arena, NULL);
    ocl_release_weights(context);
    ocl_release_choices(context);
    pthread_mutex_destroy(&context->arena_lock);
    free(context);
}

static nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                                   nnhal_context **result, nnhal_error *error) {
    Hardware *hardware;
    Limits limits;
    OCL_TRY(ocl_open_hardware(device, &hardware, error));
    OCL_TRY(ocl_read_settings(hardware, settings, &limits, error));
    nnhal_context *context = malloc(sizeof *context);
    if (!context)
        return ocl_no_memory(error);
    *context = (nnhal_context){hardware, limits, .tuning_seconds = settings->tuning_seconds};
    pthread_mutex_init(&context->arena_lock, NULL);
    if (!ocl_read_choices(context, settings->tuning, settings->tuning_size)) {
        release_context(context);
        return ocl_no_memory(error);
    }
    *result = context;
    return NNHAL_OK;
}

const nnhal_driver *nnhal_opencl_driver(void) {
    static const nnhal_driver driver = {
        .struct_size = sizeof driver,
        .abi_version = NNHAL_ABI_VERSION,
        .feature_level = NNHAL_FEATURE_LEVEL,
        .name = "opencl",
        .version = DRIVER_VERSION,
        .get_devices = ocl_get_devices,
        .get_traits = ocl_get_traits,
        .get_support = get_support,
        .create_context = create_context,
        .release_context = release_context,
        .prepare = ocl_prepare,
        .release_partition = ocl_release_partition,
        .execute = ocl_execute,
        .export_partition = ocl_export_partition,
        .import_partition = ocl_import_partition,
        .export_tuning = ocl_export_tuning,
        .describe_partition = ocl_describe_partition,
        .wait_fence = ocl_wait_fence,
        .release_fence = ocl_release_fence,
        .enqueue = ocl_enqueue,
        .allocate = ocl_allocate,
        .release_memory = ocl_release_memory,
        .copy = ocl_copy,
        .map_memory = ocl_map_memory,
        .unmap_memory = ocl_unmap_memory,
        .import_memory = ocl_import_memory,
        .export_memory = ocl_export_memory,
        .build_id = DRIVER_BUILD_ID,
    };
    return &driver;
}

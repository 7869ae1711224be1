/* What a device offers under given settings. */
#include "driver/driver.h"

static nnhal_status read_option(const nnhal_attribute *option, Limits *limits, nnhal_error *error) {
    /* The limits are for a runtime that overstates its own. */
    static const struct {
        const char *name, *range;
        int64_t least, most;
    } known[] = {{"max_work_group_size", "a positive integer", 1, INT64_MAX},
                 {"max_local_bytes", "an integer of at least 4096", 4096, INT64_MAX},
                 {"half_math", "true or false, or 1 or 0", 0, 1}};
    int index = 0;
    while (index < LENGTH(known) && strcmp(known[index].name, option->name))
        index++;
    if (index == LENGTH(known))
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "opencl has no option '%.100s', only %s, %s and %s", option->name,
                          known[0].name, known[1].name, known[2].name);
    if (option->kind != NNHAL_ATTRIBUTE_INTS || option->count != 1 ||
        option->ints[0] < known[index].least || option->ints[0] > known[index].most)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "the option %s must be %s",
                          known[index].name, known[index].range);
    int64_t *limit = index == 0 ? &limits->work_group_size : &limits->local_bytes;
    if (index < 2)
        *limit = lesser(*limit, option->ints[0]);
    else
        limits->half_math &= option->ints[0];
    return NNHAL_OK;
}

nnhal_status ocl_read_settings(const Hardware *hardware, const nnhal_settings *settings,
                               Limits *limits, nnhal_error *error) {
    *limits = hardware->limits;
    limits->half_math &= settings->precision == NNHAL_PRECISION_RELAXED;
    for (uint32_t i = 0; i < settings->option_count; i++)
        OCL_TRY(read_option(settings->options[i], limits, error));
    return NNHAL_OK;
}

nnhal_status ocl_get_traits(uint32_t device, const nnhal_settings *settings, nnhal_traits *traits,
                            nnhal_error *error) {
    Hardware *hardware;
    Limits limits;
    OCL_TRY(ocl_find_hardware(device, &hardware, error));
    OCL_TRY(ocl_read_settings(hardware, settings, &limits, error));
    if (!(hardware->float_features & CL_FP_DENORM))
        traits->deviations |= NNHAL_DEVIATION_DENORMALS_FLUSHED;
    if (limits.half_math)
        traits->deviations |= NNHAL_DEVIATION_HALF_FLOATS;
    traits->ignored_settings = NNHAL_SETTING_THREADS;
    if (!hardware->limits.half_math)
        traits->ignored_settings |= NNHAL_SETTING_PRECISION;
    /* Runs take turns, and how a runtime waits is beyond the API. */
    if (settings->preference != NNHAL_PREFERENCE_LATENCY)
        traits->ignored_settings |= NNHAL_SETTING_PREFERENCE;
    traits->abilities = NNHAL_ABILITY_BFLOAT16;
    snprintf(traits->fingerprint, sizeof traits->fingerprint, "%s, kernels %016llx",
             hardware->fingerprint, (unsigned long long)ocl_sources_digest());
    return NNHAL_OK;
}

/* Times the drivers' choices and the file's programs on this machine, once.
 *
 * A stored result is the index of the fastest program, then for each device the size and the bytes
 * of its choices, padded to 8. */
#include "api/api.h"

enum { ROUNDS = 5, NS_PER_SECOND = 1000000000 };

static bool tunes(const OpenDevice *device) {
    const nnhal_driver *driver = device->known->driver;
    return !device->for_host && NNHAL_HAS(nnhal_driver, driver, export_tuning) &&
           driver->export_tuning;
}

static nnhal_status enter(nnhal_model *model, Alternative *alternative, Contender **contender) {
    TRY(contender_new(model, alternative, contender));
    return prepare_sample(model, (*contender)->instance);
}

static nnhal_status take_choices(nnhal_model *model, OpenDevice *device,
                                 const nnhal_context *context) {
    const nnhal_driver *driver = device->known->driver;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    uint64_t room = 0, size = 0;
    if (driver->export_tuning(context, NULL, 0, &room, &error) != NNHAL_OK)
        return NNHAL_OK;
    void *choices = room == (size_t)room ? model_allocate(model, room, 1) : NULL;
    if (!choices)
        return refuse_memory();
    if (driver->export_tuning(context, choices, room, &size, &error) == NNHAL_OK && size <= room) {
        device->settings.tuning = choices;
        device->settings.tuning_size = size;
    }
    return NNHAL_OK;
}

/* A device that fails here fails again when it prepares, and is dealt with then. */
static nnhal_status unless_fatal(nnhal_model *model, nnhal_status status) {
    if (status == NNHAL_OK || status == NNHAL_INVALID_GRAPH)
        return status;
    model_note(model, "tuning left out a program: %s", nnhal_last_message());
    model->tuned_by_chance |= status != NNHAL_INVALID_ARGUMENT && status != NNHAL_UNSUPPORTED;
    return NNHAL_OK;
}

/* In contexts of their own, so that the model's real ones never measure during a call. */
static nnhal_status tune_kernels(nnhal_model *model, Alternative *alternative, double seconds) {
    const uint32_t count = count_of(&alternative->program, TABLE_DEVICES);
    uint32_t tunable = 0;
    for (uint32_t i = 0; i < count; i++)
        tunable += tunes(alternative->devices[i]);
    if (!tunable || seconds <= 0)
        return NNHAL_OK;
    for (uint32_t i = 0; i < count; i++)
        alternative->devices[i]->settings.tuning_seconds =
            tunes(alternative->devices[i]) * seconds / tunable;
    Contender *contender;
    nnhal_status status = unless_fatal(model, enter(model, alternative, &contender));
    for (uint32_t i = 0; i < count; i++) {
        OpenDevice *device = alternative->devices[i];
        const nnhal_context *context =
            contender && contender->loaded ? model_context(contender->loaded, i) : NULL;
        if (status == NNHAL_OK && context && tunes(device))
            status = take_choices(model, device, context);
        device->settings.tuning_seconds = 0;
    }
    contender_release(contender);
    return status;
}

/* In turns, so that a slow spell of the machine hits them all. */
static nnhal_status race(nnhal_model *model, Alternative **usable, Contender **contenders,
                         uint32_t count, int64_t end_ns) {
    for (int round = 0; round < ROUNDS; round++)
        for (uint32_t i = 0; i < count; i++) {
            if ((round || i) && os_now() >= end_ns) {
                model_note(model, "tuning stopped at its budget, with the best that it had found");
                return NNHAL_OK;
            }
            nnhal_status status = round ? NNHAL_OK : enter(model, usable[i], &contenders[i]);
            /* An index of 0 is valid for any model. */
            if (status == NNHAL_OK && !round)
                status = contender_draw(contenders[i], INPUTS_ZEROS, 0);
            if (status == NNHAL_OK && contenders[i])
                status = contender_time(contenders[i], end_ns);
            TRY(unless_fatal(model, status));
            if (status != NNHAL_OK) {
                contender_release(contenders[i]);
                contenders[i] = NULL;
            }
        }
    return NNHAL_OK;
}

static nnhal_status find_fastest(nnhal_model *model, Alternative **usable, uint32_t count,
                                 int64_t end_ns, uint64_t *fastest) {
    Contender **contenders = model_allocate(model, count, sizeof *contenders);
    if (!contenders)
        return refuse_memory();
    const nnhal_status status = race(model, usable, contenders, count, end_ns);
    int64_t best_ns = INT64_MAX;
    for (uint32_t i = 0; i < count; i++) {
        if (contenders[i] && contenders[i]->best_ns < best_ns) {
            best_ns = contenders[i]->best_ns;
            *fastest = i;
        }
        contender_release(contenders[i]);
    }
    return status;
}

static nnhal_status measure(nnhal_model *model, Alternative **usable, uint32_t count,
                            uint64_t *fastest) {
    const int64_t end_ns = os_now() + (int64_t)(model->options.tuning_seconds * NS_PER_SECOND);
    const bool races = model->options.tuning_mode == NNHAL_TUNING_HETEROGENEOUS && count > 1;
    for (uint32_t i = 0; i < (races ? count : 1); i++)
        TRY(tune_kernels(model, usable[i],
                         model->options.tuning_seconds / (races ? 3 * count : 1)));
    return races ? find_fastest(model, usable, count, end_ns, fastest) : NNHAL_OK;
}

static uint64_t words_for(uint64_t size) { return size / 8 + (size % 8 != 0); }

static void store(nnhal_model *model, Key key, uint64_t fastest) {
    uint64_t count = 1;
    for (const OpenDevice *device = model->devices; device; device = device->next)
        count += 1 + words_for(device->settings.tuning_size);
    uint64_t *words = cache_entry_new(count * sizeof *words), *at = words;
    if (!words)
        return;
    *at++ = fastest;
    for (const OpenDevice *device = model->devices; device; device = device->next) {
        const uint64_t size = *at++ = device->settings.tuning_size;
        if (size)
            memcpy(at, device->settings.tuning, size);
        at += words_for(size);
    }
    cache_store(model, model->options.tuning_cache_dir, key, words, count * sizeof *words);
}

static bool recall(nnhal_model *model, Key key, uint32_t count, uint64_t *fastest) {
    uint64_t size = 0;
    const uint64_t *words = cache_find(model, model->options.tuning_cache_dir, key, &size);
    const uint64_t total = size / sizeof *words;
    if (!words || !total || words[0] >= count)
        return false;
    /* The first pass only checks. */
    for (int apply = 0; apply < 2; apply++) {
        uint64_t at = 1;
        for (OpenDevice *device = model->devices; device; device = device->next) {
            if (at == total || words_for(words[at]) > total - at - 1)
                return false;
            if (apply) {
                device->settings.tuning_size = words[at];
                device->settings.tuning = words + at + 1;
            }
            at += 1 + words_for(words[at]);
        }
    }
    *fastest = words[0];
    return true;
}

nnhal_status tune_model(nnhal_model *model, Alternative **usable, uint32_t count) {
    Key key = {0};
    key_add_number(&key, model->digest);
    key_add_number(&key, model->options.tuning_mode);
    for (uint32_t i = 0; i < count; i++)
        key_add_number(&key, usable[i] - model->alternatives);
    for (const OpenDevice *device = model->devices; device; device = device->next)
        key_add_device(&key, device);
    uint64_t fastest = 0;
    const bool cached = model->options.tuning_cache_dir != NULL;
    model->tuning =
        cached && recall(model, key, count, &fastest) ? NNHAL_CACHE_HIT : NNHAL_CACHE_MISS;
    if (model->tuning == NNHAL_CACHE_MISS) {
        model->tuned_by_chance = false;
        TRY(measure(model, usable, count, &fastest));
        if (cached && !model->tuned_by_chance)
            store(model, key, fastest);
    }
    Alternative *first = usable[fastest];
    memmove(usable + 1, usable, fastest * sizeof *usable);
    usable[0] = first;
    return NNHAL_OK;
}

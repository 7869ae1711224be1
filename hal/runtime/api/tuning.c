/* Times the drivers' choices and the file's programs on this machine, once.
 *
 * A stored result is the index of the fastest program, then for each device the size and the bytes
 * of its choices, padded to 8. */
#include "api/api.h"

enum { ROUNDS = 5, LEAST_RUNS = 3, BLOCK_NS = 30000000, NS_PER_SECOND = 1000000000 };

/* Measuring stores nothing, and has no other program to fall back on. */
static const Host measuring = {0};

static bool tunes(const OpenDevice *device) {
    const nnhal_driver *driver = device->known->driver;
    return !device->for_host && NNHAL_HAS(nnhal_driver, driver, export_tuning) &&
           driver->export_tuning;
}

typedef struct Trial {
    Model *loaded;
    Instance *instance;
    int64_t best_ns;
} Trial;

static nnhal_status begin_trial(nnhal_model *model, Alternative *alternative, Trial *trial) {
    *trial = (Trial){.best_ns = INT64_MAX};
    TRY(load_alternatives(model, &measuring, &alternative, 1, &trial->loaded));
    if (!(trial->instance = instance_new(trial->loaded, NULL)))
        return refuse_memory();
    return run_sample(model, trial->instance, NULL, 0);
}

static void end_trial(Trial *trial) {
    if (trial->instance)
        instance_free(trial->instance);
    if (trial->loaded)
        model_free(trial->loaded);
    *trial = (Trial){.best_ns = trial->best_ns};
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
    Trial trial;
    nnhal_status status = unless_fatal(model, begin_trial(model, alternative, &trial));
    for (uint32_t i = 0; i < count; i++) {
        OpenDevice *device = alternative->devices[i];
        const nnhal_context *context = trial.loaded ? model_context(trial.loaded, i) : NULL;
        if (status == NNHAL_OK && context && tunes(device))
            status = take_choices(model, device, context);
        device->settings.tuning_seconds = 0;
    }
    end_trial(&trial);
    return status;
}

/* Floats vary, as data that is all zeros may be faster. Integers are 0, which is a valid index. */
static void *sample_input(const nnhal_model *model, const nnhal_port *port) {
    const int64_t size =
        byte_size(&model->alternatives[0].program, port->dtype, port->rank, port->sample_shape);
    float *data = size >= 0 && (uint64_t)size < SIZE_MAX ? calloc(size + 1, 1) : NULL;
    uint32_t random = 1;
    for (int64_t i = 0; data && port->dtype == NNHAL_FLOAT32 && i < size / 4; i++)
        data[i] = (float)((random = random * 1664525 + 1013904223) >> 8) / (1 << 23) - 1;
    return data;
}

/* Noise only ever adds time. On made-up inputs, a loop may end only at the deadline. */
static nnhal_status time_block(nnhal_model *model, Trial *trial, void *const *inputs,
                               int64_t end_ns) {
    const int64_t start_ns = os_now();
    for (int runs = 1;; runs++) {
        const int64_t before_ns = os_now();
        const nnhal_status status = run_sample(model, trial->instance, inputs, end_ns);
        if (status != NNHAL_OK)
            return status == NNHAL_DEADLINE_EXCEEDED ? NNHAL_OK : status;
        const int64_t now = os_now();
        trial->best_ns = now - before_ns < trial->best_ns ? now - before_ns : trial->best_ns;
        if (now >= end_ns || (runs >= LEAST_RUNS && now - start_ns >= BLOCK_NS))
            return NNHAL_OK;
    }
}

/* In turns, so that a slow spell of the machine hits them all. */
static nnhal_status race(nnhal_model *model, Alternative **usable, Trial *trials, uint32_t count,
                         void *const *inputs, int64_t end_ns) {
    for (int round = 0; round < ROUNDS; round++)
        for (uint32_t i = 0; i < count; i++) {
            if ((round || i) && os_now() >= end_ns) {
                model_note(model, "tuning stopped at its budget, with the best that it had found");
                return NNHAL_OK;
            }
            nnhal_status status = round ? NNHAL_OK : begin_trial(model, usable[i], &trials[i]);
            if (status == NNHAL_OK && trials[i].instance)
                status = time_block(model, &trials[i], inputs, end_ns);
            TRY(unless_fatal(model, status));
            if (status != NNHAL_OK) {
                trials[i].best_ns = INT64_MAX;
                end_trial(&trials[i]);
            }
        }
    return NNHAL_OK;
}

static nnhal_status find_fastest(nnhal_model *model, Alternative **usable, uint32_t count,
                                 int64_t end_ns, uint64_t *fastest) {
    Trial *trials = model_allocate(model, count, sizeof *trials);
    void **inputs = model_allocate(model, model->input_count, sizeof *inputs);
    if (!trials || !inputs)
        return refuse_memory();
    nnhal_status status = NNHAL_OK;
    for (uint32_t i = 0; i < model->input_count; i++)
        if (!(inputs[i] = sample_input(model, &model->ports[i])))
            status = refuse_memory();
    for (uint32_t i = 0; i < count; i++)
        trials[i].best_ns = INT64_MAX;
    if (status == NNHAL_OK)
        status = race(model, usable, trials, count, inputs, end_ns);
    for (uint32_t i = 0; i < count; i++) {
        end_trial(&trials[i]);
        if (trials[i].best_ns < trials[*fastest].best_ns)
            *fastest = i;
    }
    for (uint32_t i = 0; i < model->input_count; i++)
        free(inputs[i]);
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

/* Tries a program for an accelerator that nobody named or certified against one without it.
 *
 * Its rules are those of nnhal/compiler/trial. It has no worker process, so the cache is told of a
 * trial before it begins: a driver that ends the process in one does so only once. */
#include <math.h>
#include <stdarg.h>

#include "api/api.h"
#include "kernels/kernels.h"

enum { CALLS = 2, ROUNDS = 3, CLEAR_RATIO = 3, MOST_STEPS = 16 };
static const double exact = 1e-4, relaxed = 5e-2, margin = 0.97;

/* The stored form too. An outcome that is unknown is tried again. */
typedef struct Verdict {
    enum { UNKNOWN, USED, LEFT_OUT } outcome;
    char reason[252];
} Verdict;

__attribute__((format(printf, 3, 4))) static void decide(Verdict *verdict, int outcome,
                                                         const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    *verdict = (Verdict){.outcome = outcome};
    vsnprintf(verdict->reason, sizeof verdict->reason, format, arguments);
    va_end(arguments);
}

static const OpenDevice *device_on_trial(const Alternative *alternative) {
    const Program *program = &alternative->program;
    for (uint32_t i = 0; i < count_of(program, TABLE_DEVICES); i++)
        if (program->devices[i].flags & DEVICE_BY_DEFAULT && !alternative->devices[i]->certificate)
            return alternative->devices[i];
    return NULL;
}

static double tolerance_of(const Alternative *baseline, const OpenDevice *device) {
    bool coarse = device->settings.precision == NNHAL_PRECISION_RELAXED;
    for (uint32_t i = 0; i < count_of(&baseline->program, TABLE_PARTITIONS); i++) {
        const Program graph = graph_of(&baseline->program, i);
        for (uint32_t j = 0; j < count_of(&graph, TABLE_TENSORS); j++) {
            const TensorRecord *tensor = &graph.tensors[j];
            const bool half = is_float(tensor->dtype) && nnhal_dtype_size(tensor->dtype) == 2;
            coarse |= !tensor->constant && (tensor->quantized || half);
        }
    }
    return coarse ? relaxed : exact;
}

static const nnhal_port *output_of(const nnhal_model *model, uint32_t index) {
    return &model->ports[model->input_count + index];
}

static KernelInput result_of(const Contender *contender, uint32_t index) {
    uint64_t size;
    KernelInput result = {.dtype = output_of(contender->model, index)->dtype};
    result.data = call_result(contender->run, index, &size);
    result.count = (int64_t)(size / nnhal_dtype_size(result.dtype));
    return result;
}

/* How far `found` is from `expected`, as a multiple of what is allowed. */
static double excess(const KernelInput *found, const KernelInput *expected, bool quantized,
                     double tolerance) {
    if (found->count != expected->count)
        return INFINITY;
    double largest = 0, worst = 0, total = 0, differing = 0;
    for (int64_t i = 0; i < found->count; i++) {
        const double a = real_at(found, i), b = real_at(expected, i);
        const double error = a == b || (isnan(a) && isnan(b)) ? 0 : fabs(a - b);
        if (!isfinite(error))
            return INFINITY;
        largest = isfinite(b) && fabs(b) > largest ? fabs(b) : largest;
        worst = error > worst ? error : worst;
        total += error;
        differing += error > 0;
    }
    if (!worst)
        return 0;
    if (quantized) {
        const double mean = total / found->count, most = worst / MOST_STEPS;
        return (mean > most ? mean : most) / (1 << 8 * (nnhal_dtype_size(found->dtype) - 1));
    }
    /* Integers may differ in a few elements, as where scores tie. */
    return (is_float(found->dtype) ? worst / largest : differing / found->count) / tolerance;
}

typedef struct Trial {
    nnhal_model *model;
    Contender *candidate, *baseline;
    double tolerance;
    int64_t end_ns;
    Verdict *verdict;
} Trial;

/* What the results of calls on one kind of inputs could show. */
typedef enum { SHOWS_NOTHING, SHOWS_SOME, SHOWS_ALL } Evidence;

/* `firsts` has each output's first finite element, or NaN. */
static void survey(const Contender *baseline, double *firsts, bool *varies, bool *has_nan) {
    for (uint32_t i = 0; i < baseline->model->output_count; i++) {
        const KernelInput result = result_of(baseline, i);
        for (int64_t j = 0; j < result.count; j++) {
            const double value = real_at(&result, j);
            *has_nan |= isnan(value);
            if (isfinite(value)) {
                firsts[i] = isnan(firsts[i]) ? value : firsts[i];
                *varies |= value != firsts[i];
            }
        }
    }
}

/* Decides the verdict if the last results differ. */
static void compare_results(const Trial *trial, uint32_t call) {
    for (uint32_t i = 0; i < trial->model->output_count && !trial->verdict->outcome; i++) {
        const nnhal_port *port = output_of(trial->model, i);
        const KernelInput found = result_of(trial->candidate, i),
                          expected = result_of(trial->baseline, i);
        const double times = excess(&found, &expected, port->quantization, trial->tolerance);
        if (times > 1)
            decide(trial->verdict, LEFT_OUT,
                   "it is wrong: in call %u, '%.60s' differs from cpu's by %.3g times what is "
                   "allowed",
                   call + 1, port->name, times);
    }
}

static nnhal_status compare_calls(Trial *trial, InputKind kind, Evidence *evidence) {
    nnhal_model *model = trial->model;
    double *firsts = model_allocate(model, model->output_count, sizeof *firsts);
    if (!firsts)
        return refuse_memory();
    for (uint32_t i = 0; i < model->output_count; i++)
        firsts[i] = NAN;
    bool varies = false, has_nan = false;
    for (uint32_t call = 0; call < CALLS && !trial->verdict->outcome; call++) {
        TRY(contender_draw(trial->baseline, kind, call));
        const nnhal_status status =
            contender_run(trial->baseline, os_now() + (trial->end_ns - os_now()) / 4);
        /* The model need not take such inputs, and a loop may never end on them. */
        if (status == NNHAL_INVALID_ARGUMENT || status == NNHAL_DEADLINE_EXCEEDED)
            return NNHAL_OK;
        TRY(status);
        survey(trial->baseline, firsts, &varies, &has_nan);
        TRY(contender_draw(trial->candidate, kind, call));
        TRY(contender_run(trial->candidate, trial->end_ns));
        compare_results(trial, call);
    }
    *evidence = !varies ? SHOWS_NOTHING : has_nan ? SHOWS_SOME : SHOWS_ALL;
    return NNHAL_OK;
}

static nnhal_status race(const Trial *trial) {
    int64_t own = 0, cpu = 0;
    for (int round = 0; round < ROUNDS && own / CLEAR_RATIO <= cpu && cpu / CLEAR_RATIO <= own;
         round++) {
        TRY(contender_time(trial->baseline, trial->end_ns));
        TRY(contender_time(trial->candidate, trial->end_ns));
        own = trial->candidate->best_ns;
        cpu = trial->baseline->best_ns;
    }
    if (own == INT64_MAX || cpu == INT64_MAX)
        return NNHAL_DEADLINE_EXCEEDED;
    const bool faster = own < margin * cpu;
    decide(trial->verdict, faster ? USED : LEFT_OUT, "it is %s: %.3g ms against %.3g ms on cpu",
           faster ? "right and faster" : "slower", own / 1e6, cpu / 1e6);
    return NNHAL_OK;
}

static void end_contenders(Trial *trial) {
    contender_release(trial->candidate);
    contender_release(trial->baseline);
    trial->candidate = trial->baseline = NULL;
}

static nnhal_status hold(Trial *trial, Alternative *candidate, Alternative *baseline) {
    for (Evidence enough = SHOWS_ALL; enough > SHOWS_NOTHING; enough--)
        for (InputKind kind = 0; kind < INPUT_KINDS; kind++) {
            Evidence evidence = SHOWS_NOTHING;
            end_contenders(trial);
            TRY(contender_new(trial->model, candidate, &trial->candidate));
            TRY(contender_new(trial->model, baseline, &trial->baseline));
            TRY(compare_calls(trial, kind, &evidence));
            if (trial->verdict->outcome)
                return NNHAL_OK;
            if (evidence < enough)
                continue;
            if (trial->model->options.tuning_mode != NNHAL_TUNING_HETEROGENEOUS)
                return race(trial);
            decide(trial->verdict, USED, "it is right, and tuning decides whether it is used");
            return NNHAL_OK;
        }
    decide(trial->verdict, LEFT_OUT,
           "on made-up inputs, the model gives no results that could be compared");
    return NNHAL_OK;
}

static void store(nnhal_model *model, const char *folder, Key key, const Verdict *verdict) {
    void *entry = folder ? cache_entry_new(sizeof *verdict) : NULL;
    if (entry)
        cache_store(model, folder, key, memcpy(entry, verdict, sizeof *verdict), sizeof *verdict);
}

static bool recall(nnhal_model *model, const char *folder, Key key, Verdict *verdict) {
    uint64_t size = 0;
    const Verdict *found = folder ? cache_find(model, folder, key, &size) : NULL;
    if (size != sizeof *found || (found->outcome != USED && found->outcome != LEFT_OUT))
        return false;
    decide(verdict, found->outcome, "%.*s", (int)sizeof found->reason - 1, found->reason);
    return true;
}

static Key key_of(const nnhal_model *model, const Alternative *candidate) {
    Key key = {0};
    key_add_text(&key, "trial");
    key_add_number(&key, model->digest);
    key_add_number(&key, candidate - model->alternatives);
    key_add_number(&key, model->options.tuning_mode == NNHAL_TUNING_HETEROGENEOUS);
    key_add(&key, &model->options.tuning_seconds, sizeof model->options.tuning_seconds);
    for (const OpenDevice *device = model->devices; device; device = device->next) {
        key_add_device(&key, device);
        key_add_number(&key, device->known->library_stamp);
    }
    return key;
}

/* Fails only for a damaged file. */
static nnhal_status judge(nnhal_model *model, Alternative *candidate, Alternative *baseline,
                          bool *used) {
    const Options *options = &model->options;
    const OpenDevice *device = device_on_trial(candidate);
    const char *folder = options->tuning_cache_dir ? options->tuning_cache_dir : options->cache_dir;
    const Key key = key_of(model, candidate);
    Verdict verdict;
    nnhal_status status = NNHAL_OK;
    const bool cached = recall(model, folder, key, &verdict);
    if (!cached) {
        decide(&verdict, LEFT_OUT, "its trial never ended, and may have crashed the process");
        store(model, folder, key, &verdict);
        verdict.outcome = UNKNOWN;
        Trial trial = {.model = model,
                       .tolerance = tolerance_of(baseline, device),
                       .end_ns = os_now() + (int64_t)(options->tuning_seconds * 1e9),
                       .verdict = &verdict};
        status = hold(&trial, candidate, baseline);
        const bool passing = status == NNHAL_OUT_OF_MEMORY || status == NNHAL_UNAVAILABLE ||
                             status == NNHAL_INVALID_GRAPH;
        if (status == NNHAL_DEADLINE_EXCEEDED)
            decide(&verdict, LEFT_OUT, "it did not finish within the tuning budget of %g s",
                   options->tuning_seconds);
        else if (status != NNHAL_OK)
            decide(&verdict, passing ? UNKNOWN : LEFT_OUT, "it failed: %.200s",
                   nnhal_last_message());
        end_contenders(&trial);
        store(model, folder, key, &verdict);
    }
    *used = verdict.outcome == USED;
    model_note(model, "%s '%s' by a %strial: %s", *used ? "using" : "left out",
               device->known->info.name, cached ? "cached " : "", verdict.reason);
    return status == NNHAL_INVALID_GRAPH ? status : NNHAL_OK;
}

nnhal_status hold_trials(nnhal_model *model, Alternative **usable, uint32_t *count) {
    Alternative *baseline = NULL;
    for (uint32_t i = 0; i < *count; i++)
        baseline = device_on_trial(usable[i]) ? baseline : usable[i];
    if (model->options.devices)
        return NNHAL_OK;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < *count; i++) {
        const OpenDevice *device = device_on_trial(usable[i]);
        bool used = true;
        if (device && baseline)
            TRY(judge(model, usable[i], baseline, &used));
        else if (device)
            model_note(model, "using '%s' with no trial: no program does without it",
                       device->known->info.name);
        if (used)
            usable[kept++] = usable[i];
    }
    *count = kept;
    return NNHAL_OK;
}

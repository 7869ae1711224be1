#include "plan/plan.h"

void ocl_fail(Plan *plan, nnhal_status status, const char *format, ...) {
    if (has_failed(plan))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(plan->failure.message, sizeof plan->failure.message, format, arguments);
    va_end(arguments);
    plan->failure.code = status;
    plan->failure.operation = plan->operation;
}

void *ocl_take(Plan *plan, int64_t count, int64_t size) {
    void *items = region_take(&plan->region, count, size);
    if (items)
        plan->host_bytes += count * size;
    else
        ocl_fail(plan, NNHAL_OUT_OF_MEMORY, "the host is out of memory");
    return items;
}

const char *ocl_text(Plan *plan, const char *format, ...) {
    char text[NNHAL_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *kept = ocl_take(plan, strlen(text) + 1, 1);
    return kept ? strcpy(kept, text) : "";
}

Argument ocl_real(nnhal_dtype dtype, double x) {
    if (dtype == NNHAL_FLOAT64)
        return (Argument){.size = sizeof(double), .float64 = x};
    if (dtype == NNHAL_FLOAT32)
        return (Argument){.size = sizeof(float), .float32 = (float)x};
    return (Argument){.size = nnhal_dtype_size(dtype), .int64 = 0};
}

static Storage *add_storage(Plan *plan, StorageKind kind, int64_t count, int64_t size) {
    const int64_t bytes = times(count, size), most = plan->limits->buffer_bytes;
    if (count > MOST_ELEMENTS || bytes > most)
        ocl_fail(plan, NNHAL_OUT_OF_MEMORY,
                 "needs a buffer of %lld elements and %lld bytes, but the device's largest has %d "
                 "elements and %lld bytes",
                 (long long)count, (long long)bytes, MOST_ELEMENTS, (long long)most);
    Storage *storage = has_failed(plan) ? NULL : ocl_take(plan, 1, sizeof *storage);
    if (!storage)
        return &plan->spare_storage;
    *storage = (Storage){.next = plan->storages, .kind = kind, .bytes = bytes};
    return plan->storages = storage;
}

Storage *ocl_scratch(Plan *plan, int64_t count, nnhal_dtype dtype) {
    return add_storage(plan, STORAGE_SCRATCH, count, nnhal_dtype_size(dtype));
}

/* Layers repeat, so an equal table is usually among the last ones. */
Storage *ocl_table(Plan *plan, const void *items, int64_t bytes) {
    enum { SEARCHED = 256 };
    Storage *storage = plan->storages;
    for (int age = 0; storage && age < SEARCHED; storage = storage->next, age++)
        if (storage->table && storage->bytes == bytes && !memcmp(storage->table, items, bytes))
            return storage;
    storage = add_storage(plan, STORAGE_TABLE, 1, bytes);
    void *copy = has_failed(plan) ? NULL : ocl_take(plan, bytes, 1);
    storage->table = copy ? memcpy(copy, items, bytes) : NULL;
    return storage;
}

Storage *ocl_constant(Plan *plan, const nnhal_tensor *constant, nnhal_dtype dtype, int64_t rows,
                      int64_t columns) {
    const int64_t count = nnhal_element_count(constant);
    Storage *storage = add_storage(plan, STORAGE_CONSTANT, count, nnhal_dtype_size(dtype));
    const bool in_order = rows <= 1 || columns <= 1;
    storage->constant = constant;
    storage->packing =
        (Packing){constant->constant_id, dtype, in_order ? 1 : rows, in_order ? count : columns};
    return storage;
}

Storage *ocl_fault(Plan *plan, const char *before, const char *after) {
    if (!plan->fault)
        plan->fault = ocl_scratch(plan, 2, NNHAL_INT64);
    plan->fault_texts[plan->operation] = (FaultText){before, after};
    return plan->fault;
}

Argument ocl_walk(Plan *plan, Walk walk) {
    enum { SIZE = 3 };
    int32_t rows[MAX_RANK + 2][4] = {{walk.starts[0], walk.starts[1], walk.starts[2]}};
    int count = 0;
    for (int axis = walk.rank - 1; axis >= 0; axis--) {
        if (walk.shape[axis] <= 1)
            continue;
        int32_t *inner = rows[count], *own = rows[count + 1];
        bool continues = count > 0;
        for (int i = 0; i < 3; i++) {
            own[i] = walk.strides[i] ? walk.strides[i][axis] : 0;
            continues &= own[i] == (int64_t)inner[i] * inner[SIZE];
        }
        if (continues)
            inner[SIZE] *= walk.shape[axis];
        else
            own[SIZE] = walk.shape[axis], count++;
    }
    if (!count)
        rows[++count][SIZE] = 1;
    rows[0][SIZE] = count;
    return buffer(ocl_table(plan, rows, (count + 1) * sizeof *rows));
}

static void append(Plan *plan, Step *step) {
    step->previous = plan->last;
    step->next = NULL;
    *(plan->last ? &plan->last->next : &plan->first) = step;
    plan->last = step;
}

void ocl_move_to_end(Plan *plan, Step *step) {
    if (step == plan->last)
        return;
    *(step->previous ? &step->previous->next : &plan->first) = step->next;
    step->next->previous = step->previous;
    append(plan, step);
}

Step *ocl_add_step(Plan *plan, Launch launch, const Arguments *lists, int list_count) {
    int count = 0;
    for (int i = 0; i < list_count; i++)
        count += lists[i].count;
    Step *step = launch.grid.count ? ocl_take(plan, 1, sizeof *step) : NULL;
    Argument *arguments = step ? ocl_take(plan, count, sizeof *arguments) : NULL;
    if (!arguments || has_failed(plan))
        return NULL;
    launch.macros = launch.macros ? launch.macros : "";
    *step = (Step){.operation = plan->operation, .launch = launch, .arguments = arguments};
    for (int i = 0; i < list_count; i++)
        for (int k = 0; k < lists[i].count; k++)
            arguments[step->argument_count++] = lists[i].items[k];
    append(plan, step);
    plan->step_count++;
    return step;
}

Step *ocl_each(Plan *plan, Launch launch, int64_t count, Arguments arguments) {
    launch.grid = (Grid){.kind = GRID_ITEMS, .count = count};
    launch.problem = ocl_text(plan, "2^%d", bit_length(count));
    launch.work = count;
    return ocl_add_step(plan, launch, (Arguments[]){ARGUMENTS(integer(count)), arguments}, 2);
}

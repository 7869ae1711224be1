#include "device/hardware.h"

#include <time.h>

#include "base/digest.h"
#include "base/system.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64, MOST_DIMENSIONS = 32, TEXT_SIZE = 1 << 14 };
enum { POLL_NS = 100 * 1000, ANSWER_SECONDS = 5 };

#define FORKED                                                                                     \
    "OpenCL does not work in the child of a process that has started it; start workers with the "  \
    "'spawn' method, or fork before the first call of nnhal"

static pthread_once_t discovery = PTHREAD_ONCE_INIT;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static nnhal_error absence = {.struct_size = sizeof absence};
static Hardware *found[MOST_DEVICES];
static const nnhal_device *listed[MOST_DEVICES];
static uint32_t found_count;
static bool forked;

/* Any unsigned answer of up to 64 bits, or 0. The host is little-endian, as the devices are. */
static cl_ulong number_of(cl_device_id id, cl_uint query, size_t size) {
    cl_ulong value = 0;
    ocl.GetDeviceInfo(id, query, size, &value, NULL);
    return value;
}

/* Without the spaces that some vendors put around a name. It lasts until the next call. */
static const char *text_of(const Hardware *hardware, cl_uint query) {
    static char text[TEXT_SIZE];
    const cl_int code = query < CL_DEVICE_TYPE
                            ? ocl.GetPlatformInfo(hardware->platform, query, TEXT_SIZE, text, NULL)
                            : ocl.GetDeviceInfo(hardware->id, query, TEXT_SIZE, text, NULL);
    size_t length = code == CL_SUCCESS ? strlen(text) : 0;
    while (length && text[length - 1] == ' ')
        length--;
    text[length] = '\0';
    return text + strspn(text, " ");
}

static bool is_usable(const Hardware *hardware) {
    int major = 0, minor = 0;
    sscanf(text_of(hardware, CL_DEVICE_VERSION), "OpenCL %d.%d", &major, &minor);
    return (major > 1 || minor >= 2) &&
           number_of(hardware->id, CL_DEVICE_AVAILABLE, sizeof(cl_uint)) &&
           number_of(hardware->id, CL_DEVICE_COMPILER_AVAILABLE, sizeof(cl_uint)) &&
           number_of(hardware->id, CL_DEVICE_ENDIAN_LITTLE, sizeof(cl_uint)) &&
           !strcmp(text_of(hardware, CL_DEVICE_PROFILE), "FULL_PROFILE");
}

static Limits limits_of(const Hardware *hardware, bool is_cpu) {
    const cl_device_id id = hardware->id;
    size_t sizes[MOST_DIMENSIONS] = {1};
    ocl.GetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    const int64_t items = number_of(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(size_t));
    const char *extensions = text_of(hardware, CL_DEVICE_EXTENSIONS);
    return (Limits){.is_cpu = is_cpu,
                    .doubles = strstr(extensions, "cl_khr_fp64"),
                    .half_math = strstr(extensions, "cl_khr_fp16"),
                    .work_group_size = clamped(items, 1, sizes[0]),
                    .local_bytes = number_of(id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof(cl_ulong)),
                    .buffer_bytes = number_of(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong))};
}

static void describe(Hardware *hardware) {
    /* With PoCL and some others, a device may claim to be of several types. */
    const cl_ulong type = number_of(hardware->id, CL_DEVICE_TYPE, sizeof type);
    const nnhal_device_kind kind = type & CL_DEVICE_TYPE_CPU   ? NNHAL_KIND_CPU
                                   : type & CL_DEVICE_TYPE_GPU ? NNHAL_KIND_GPU
                                                               : NNHAL_KIND_ACCELERATOR;
    char *title = hardware->description;
    hardware->info = (nnhal_device){sizeof hardware->info, kind, hardware->name, title};
    hardware->limits = limits_of(hardware, kind == NNHAL_KIND_CPU);
    hardware->float_features = number_of(hardware->id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof type);
    hardware->memory_bytes = number_of(hardware->id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof type);
    const int length = sprintf(title, "%.120s", text_of(hardware, CL_DEVICE_NAME));
    sprintf(title + length, ", on %.120s", text_of(hardware, CL_PLATFORM_NAME));

    /* In full, these are longer than a fingerprint. */
    static const cl_uint parts[] = {CL_PLATFORM_VERSION, CL_DEVICE_NAME, CL_DEVICE_VERSION,
                                    CL_DRIVER_VERSION};
    uint64_t digest = 0;
    for (int i = 0; i < LENGTH(parts); i++)
        digest = digest_text(digest, text_of(hardware, parts[i]));
    sprintf(hardware->fingerprint, "%.*s %.40s, runtime %016llx", length < 50 ? length : 50, title,
            text_of(hardware, CL_DRIVER_VERSION), (unsigned long long)digest);
}

static int rank_of(const Hardware *hardware) {
    return hardware->info.kind == NNHAL_KIND_GPU ? 0 : hardware->limits.is_cpu ? 2 : 1;
}

static void add_devices(cl_platform_id platform) {
    cl_device_id ids[MOST_DEVICES];
    cl_uint count = 0;
    const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    /* OpenCL reports an empty list as an error. */
    if (ocl.GetDeviceIDs(platform, types, MOST_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < lesser(count, MOST_DEVICES) && found_count < MOST_DEVICES; i++) {
        const Hardware candidate = {.platform = platform, .id = ids[i]};
        Hardware *hardware = is_usable(&candidate) ? malloc(sizeof *hardware) : NULL;
        if (!hardware)
            continue;
        *hardware = candidate;
        describe(hardware);
        uint32_t place = found_count++;
        for (; place && rank_of(found[place - 1]) > rank_of(hardware); place--)
            found[place] = found[place - 1];
        found[place] = hardware;
    }
}

static void note_fork(void) { forked = true; }

static void discover(void) {
    if (ocl_open_library(&absence) != NNHAL_OK)
        return;
    run_in_forked_child(note_fork);
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (ocl.GetPlatformIDs(MOST_PLATFORMS, platforms, &count) == CL_SUCCESS)
        for (cl_uint i = 0; i < lesser(count, MOST_PLATFORMS); i++)
            add_devices(platforms[i]);
    for (uint32_t i = 0; i < found_count; i++) {
        sprintf(found[i]->name, "%u", i);
        listed[i] = &found[i]->info;
    }
    nnhal_fail(&absence, NNHAL_UNAVAILABLE, -1,
               "there is no OpenCL 1.2 device with the full profile; install your GPU's OpenCL "
               "runtime, or PoCL (Debian's pocl-opencl-icd) to run on the CPU");
}

nnhal_status ocl_get_devices(const nnhal_device *const **devices, uint32_t *count,
                             nnhal_error *error) {
    if (!forked)
        pthread_once(&discovery, discover);
    if (forked || !found_count)
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1, "%s", forked ? FORKED : absence.message);
    *devices = listed;
    *count = found_count;
    return NNHAL_OK;
}

nnhal_status ocl_find_hardware(uint32_t device, Hardware **hardware, nnhal_error *error) {
    const nnhal_device *const *devices;
    uint32_t count = 0;
    OCL_TRY(ocl_get_devices(&devices, &count, error));
    if (device >= count)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "there is no device %u", device);
    *hardware = found[device];
    return NNHAL_OK;
}

nnhal_status ocl_create_buffer(const Hardware *hardware, uint64_t size, const void *contents,
                               cl_mem *buffer, nnhal_error *error) {
    cl_ulong flags = CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR;
    /* PoCL would otherwise allocate on first use, and abort the process if it cannot. */
    if (!contents)
        flags = CL_MEM_READ_WRITE | (hardware->limits.is_cpu ? CL_MEM_ALLOC_HOST_PTR : 0);
    cl_int code = CL_INVALID_BUFFER_SIZE;
    *buffer = size <= (uint64_t)hardware->limits.buffer_bytes && size <= SIZE_MAX
                  ? ocl.CreateBuffer(hardware->context, flags, size, (void *)contents, &code)
                  : NULL;
    if (code == CL_OUT_OF_RESOURCES || code == CL_INVALID_BUFFER_SIZE)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1,
                          "the device has no room for a buffer of %llu bytes",
                          (unsigned long long)size);
    return ocl_check(code, "allocate a buffer", error);
}

/* Another library may have started OpenCL before a fork, and its threads are then gone. */
static nnhal_status require_answer(const Hardware *hardware, nnhal_error *error) {
    const cl_command_queue queue = hardware->queues[QUEUE_RUNS].handle;
    cl_event event;
    cl_int state = 0;
    OCL_TRY(ocl_check(ocl.EnqueueFillBuffer(queue, hardware->placeholder, &state, sizeof state, 0,
                                            sizeof state, 0, NULL, &event),
                      "fill a buffer", error));
    ocl.Flush(queue);
    for (const int64_t end = ocl_now() + ANSWER_SECONDS * 1000000000LL; ocl_now() < end;) {
        ocl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
        if (state <= CL_COMPLETE)
            return ocl_check(ocl_finish_event(event), "fill a buffer", error);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return nnhal_fail(error, NNHAL_UNAVAILABLE, -1, "the device does not answer. " FORKED);
}

static nnhal_status start(Hardware *hardware, nnhal_error *error) {
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)hardware->platform, 0};
    cl_int code = CL_SUCCESS;
    if (!hardware->context)
        hardware->context = ocl.CreateContext(properties, 1, &hardware->id, NULL, NULL, &code);
    for (int kind = 0; kind < QUEUE_COUNT && code == CL_SUCCESS; kind++) {
        Queue *queue = &hardware->queues[kind];
        const cl_ulong profiling = kind == QUEUE_RUNS ? CL_QUEUE_PROFILING_ENABLE : 0;
        if (!queue->handle)
            queue->handle =
                ocl.CreateCommandQueue(hardware->context, hardware->id, profiling, &code);
    }
    OCL_TRY(ocl_check(code, "open the device", error));
    OCL_TRY(ocl_create_buffer(hardware, CACHE_LINE, NULL, &hardware->placeholder, error));
    for (int kind = 0; kind < QUEUE_COUNT; kind++)
        pthread_cond_init(&hardware->queues[kind].has_work, NULL);
    pthread_mutex_init(&hardware->running, NULL);
    pthread_mutex_init(&hardware->building, NULL);
    /* What failed before this point is tried again, as another process may free the device. */
    hardware->tried = true;
    return require_answer(hardware, error);
}

nnhal_status ocl_open_hardware(uint32_t device, Hardware **hardware, nnhal_error *error) {
    OCL_TRY(ocl_find_hardware(device, hardware, error));
    nnhal_error *outcome = &(*hardware)->outcome;
    pthread_mutex_lock(&opening);
    if (!(*hardware)->tried)
        outcome->code = start(*hardware, outcome);
    const nnhal_status status =
        outcome->code ? nnhal_fail(error, outcome->code, -1, "%s", outcome->message) : NNHAL_OK;
    pthread_mutex_unlock(&opening);
    return status;
}

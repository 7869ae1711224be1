/* The process's drivers and their devices. They are only ever added. */
#include <errno.h>

#include "api/api.h"

#ifdef NNHAL_WITH_CPU
const nnhal_driver *nnhal_cpu_driver(void);
const nnhal_driver *nnhal_opencl_driver(void);
#endif

typedef struct KnownDriver {
    struct KnownDriver *next;
    const nnhal_driver *table;
    KnownDevice *devices;
    char absence[NNHAL_MESSAGE_SIZE]; /* why it has no device */
    uint64_t library_stamp;
    char library[];
} KnownDriver;

/* The latest first. */
static KnownDriver *_Atomic drivers;

static nnhal_status check_table(const nnhal_driver *table, const char *source) {
    if (!table)
        return refuse(NNHAL_FAILED, "nnhal_get_driver of %s gave NULL", source);
    if (table->abi_version != NNHAL_ABI_VERSION)
        return refuse(NNHAL_FAILED,
                      "%s has ABI version %u, which is incompatible with this nnhal's version %d. "
                      "Rebuild it against this nnhal's header.",
                      source, table->abi_version, NNHAL_ABI_VERSION);
    if (!(NNHAL_HAS(nnhal_driver, table, execute) && table->name && table->version &&
          table->get_devices && table->get_traits && table->get_support && table->create_context &&
          table->release_context && table->prepare && table->release_partition && table->execute))
        return refuse(NNHAL_FAILED, "the table of %s lacks what every driver must set", source);
    if (!table->name[0] || strpbrk(table->name, " \t\n:.,"))
        return refuse(NNHAL_FAILED,
                      "%s calls its driver '%s'; use a name with no space, ':', '.' or ','", source,
                      table->name);
    return NNHAL_OK;
}

static void free_driver(KnownDriver *driver) {
    for (KnownDevice *device; (device = driver->devices); free(device))
        driver->devices = device->next;
    free(driver);
}

static nnhal_status list_devices(KnownDriver *driver) {
    const nnhal_driver *table = driver->table;
    const nnhal_device *const *listed = NULL;
    uint32_t count = 0;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status = table->get_devices(&listed, &count, &error);
    if (status == NNHAL_OUT_OF_MEMORY)
        return refuse_memory();
    snprintf(driver->absence, sizeof driver->absence, "%.*s", (int)sizeof error.message - 1,
             status == NNHAL_OK ? "it found no device" : error.message);
    for (uint32_t index = status == NNHAL_OK ? count : 0; index-- > 0;) {
        const nnhal_device *found = listed ? listed[index] : NULL;
        if (!found || !NNHAL_HAS(nnhal_device, found, description))
            return refuse(NNHAL_FAILED, "driver '%s' listed a malformed device", table->name);
        const char *own = found->name ? found->name : "";
        const size_t length = strlen(table->name) + strlen(own) + 2;
        KnownDevice *device = malloc(sizeof *device + length);
        if (!device)
            return refuse_memory();
        char *name = (char *)(device + 1);
        snprintf(name, length, "%s%s%s", table->name, *own ? ":" : "", own);
        const bool known_kind = found->kind >= NNHAL_KIND_CPU && found->kind <= NNHAL_KIND_TOOL;
        *device = (KnownDevice){
            {sizeof device->info, known_kind ? found->kind : NNHAL_KIND_TOOL, name, table->name,
             table->version, found->description ? found->description : "", table->feature_level, 0},
            table,
            index,
            driver->library[0] ? driver->library : NULL,
            driver->library_stamp,
            driver->devices};
        driver->devices = device;
    }
    return NNHAL_OK;
}

static const KnownDriver *driver_named(const char *name, size_t length) {
    const KnownDriver *driver = drivers;
    while (driver && (strncmp(driver->table->name, name, length) || driver->table->name[length]))
        driver = driver->next;
    return driver;
}

static nnhal_status add_driver(const nnhal_driver *table, const char *library, uint64_t stamp) {
    TRY(check_table(table, *library ? library : "the driver"));
    const KnownDriver *same = driver_named(table->name, strlen(table->name));
    if (same && same->table == table && (same->library[0] || !*library))
        return NNHAL_OK;
    KnownDriver *driver = calloc(1, sizeof *driver + strlen(library) + 1);
    if (!driver)
        return refuse_memory();
    driver->table = table;
    driver->library_stamp = stamp;
    /* A library that is loaded already stays as it was, whatever its file holds by now. */
    for (const KnownDriver *hidden = drivers; hidden; hidden = hidden->next)
        if (hidden->table == table && hidden->library[0])
            driver->library_stamp = hidden->library_stamp;
    strcpy(driver->library, library);
    const nnhal_status status = list_devices(driver);
    if (status != NNHAL_OK) {
        free_driver(driver);
        return status;
    }
    os_lock();
    driver->next = drivers;
    drivers = driver;
    os_unlock();
    return NNHAL_OK;
}

static nnhal_status load_library(const char *path) {
    char reason[NNHAL_MESSAGE_SIZE * 2];
    const nnhal_driver *(*get_driver)(void);
    const uint64_t stamp = os_file_stamp(path);
    void *symbol = os_load_symbol(path, "nnhal_get_driver", reason, sizeof reason);
    if (!symbol)
        return refuse(NNHAL_UNAVAILABLE, "cannot load a driver from %s: %s", path, reason);
    memcpy(&get_driver, &symbol, sizeof symbol);
    return add_driver(get_driver(), path, stamp);
}

typedef struct Loading {
    int count;
    nnhal_status status;
} Loading;

static void load_entry(const FolderEntry *entry, void *user) {
    Loading *loading = user;
    const char *suffix = strstr(entry->name, os_library_suffix);
    const char *rest = suffix ? suffix + strlen(os_library_suffix) : NULL;
    if (entry->name[0] == '.' || !rest || rest[strspn(rest, ".0123456789")])
        return;
    const nnhal_status status = load_library(entry->path);
    loading->count++;
    if (status != NNHAL_OK)
        loading->status = status;
}

static nnhal_status load_path(const char *path) {
    if (!os_is_folder(path))
        return load_library(path);
    Loading loading = {0};
    if (!os_list_folder(path, load_entry, &loading))
        return errno == ENOMEM
                   ? refuse_memory()
                   : refuse(NNHAL_UNAVAILABLE, "cannot read %s: %s", path, strerror(errno));
    if (!loading.count)
        return refuse(NNHAL_UNAVAILABLE, "%s holds no %s file", path, os_library_suffix);
    return loading.status;
}

/* Why a library of NNHAL_DRIVER_PATH gave no driver. */
static char path_problem[NNHAL_MESSAGE_SIZE * 2];

/* Threads that come here together each add the same drivers, which does no harm. */
nnhal_status add_standard_drivers(void) {
    static atomic_bool added;
    if (added)
        return NNHAL_OK;
#ifdef NNHAL_WITH_CPU
    if (!driver_named("cpu", 3))
        TRY(add_driver(nnhal_cpu_driver(), "", 0));
#endif
    const char *list = getenv("NNHAL_DRIVER_PATH");
    /* From the last to the first, so that an earlier one hides a later one. */
    for (size_t end = list ? strlen(list) : 0, start; end; end = start - (start > 0)) {
        for (start = end; start && list[start - 1] != os_path_separator;)
            start--;
        char path[4096];
        snprintf(path, sizeof path, "%.*s", (int)(end - start), list + start);
        const nnhal_status status = *path ? load_path(path) : NNHAL_OK;
        if (status == NNHAL_OUT_OF_MEMORY)
            return status;
        os_lock();
        if (status != NNHAL_OK && !added)
            snprintf(path_problem, sizeof path_problem, "\nNNHAL_DRIVER_PATH: %.400s",
                     nnhal_last_message());
        os_unlock();
    }
    os_lock();
    added = true;
    os_unlock();
    return NNHAL_OK;
}

/* Listing its devices starts OpenCL, which is slow and does not survive a fork. So `opencl` is only
 * added once it is named, or all devices are asked for. */
static nnhal_status add_opencl_for(const char *name) {
#ifdef NNHAL_WITH_CPU
    const nnhal_driver *table = nnhal_opencl_driver();
    const size_t length = strlen(table->name);
    const bool wanted =
        !name || (strcspn(name, ":") == length && !strncmp(name, table->name, length));
    if (wanted && !driver_named(table->name, length))
        return add_driver(table, "", 0);
#endif
    (void)name;
    return NNHAL_OK;
}

nnhal_status nnhal_load_drivers(const char *path) {
    REQUIRE(path, "the path is NULL");
    TRY(add_standard_drivers());
    return load_path(path);
}

nnhal_status nnhal_register_driver(const nnhal_driver *driver) {
    REQUIRE(driver, "the driver is NULL");
    TRY(add_standard_drivers());
    return add_driver(driver, "", 0);
}

bool has_driver(const char *name) {
    return add_opencl_for(name) == NNHAL_OK && driver_named(name, strcspn(name, ":"));
}

nnhal_status find_device(const char *name, const KnownDevice **found) {
    TRY(add_standard_drivers());
    TRY(add_opencl_for(name));
    const int length = (int)strcspn(name, ":");
    const KnownDriver *driver = driver_named(name, length);
    if (!driver) {
        refuse(NNHAL_UNAVAILABLE, "there is no driver '%.*s'", length, name);
        for (const KnownDriver *first = drivers, *other = first; other; other = other->next)
            refuse_more("%s'%s'", other == first ? ", only " : ", ", other->table->name);
        refuse_more(
            "; load one that is written in C with nnhal_load_drivers or NNHAL_DRIVER_PATH%s",
            path_problem);
        return NNHAL_UNAVAILABLE;
    }
    if (!driver->devices)
        return refuse(NNHAL_UNAVAILABLE, "driver '%.*s' is unavailable: %s", length, name,
                      driver->absence);
    for (*found = driver->devices; *found; *found = (*found)->next)
        if (!name[length] || !strcmp((*found)->info.name, name))
            return NNHAL_OK;
    return refuse(NNHAL_UNAVAILABLE, "there is no device '%s'; its driver's first is '%s'", name,
                  driver->devices->info.name);
}

/* Counts the devices in the order of their addition, and finds the one with the index `wanted`. */
static uint32_t count_devices(uint32_t wanted, const KnownDevice **found) {
    uint32_t count = 0;
    for (const KnownDriver *end = NULL; end != drivers;) {
        const KnownDriver *driver = drivers;
        while (driver->next != end)
            driver = driver->next;
        const bool hidden =
            driver_named(driver->table->name, strlen(driver->table->name)) != driver;
        for (const KnownDevice *device = driver->devices; device && !hidden; device = device->next)
            if (count++ == wanted)
                *found = device;
        end = driver;
    }
    return count;
}

nnhal_status nnhal_device_count(uint32_t *count) {
    REQUIRE(count, "the count is NULL");
    TRY(add_standard_drivers());
    TRY(add_opencl_for(NULL));
    const KnownDevice *unused;
    *count = count_devices(0, &unused);
    return NNHAL_OK;
}

nnhal_status nnhal_get_device(uint32_t index, nnhal_device_info *info) {
    TRY(add_standard_drivers());
    TRY(add_opencl_for(NULL));
    const KnownDevice *device = NULL;
    count_devices(index, &device);
    REQUIRE(device, "there is no device with that index");
    return fill_struct(info, &device->info, sizeof *info);
}

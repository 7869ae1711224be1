/* What the files behind <nnhal/nnhal.h> share. They are a host of the executor, as Python is. */
#pragma once

#include <nnhal/nnhal.h>

#include "api/hash.h"
#include "api/sha256.h"
#include "executor/executor.h"
#include "os/files.h"
#include "os/os.h"

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const nnhal_status tried = (expression);                                                   \
        if (tried != NNHAL_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

/* Refuses a call of the API for which `condition` does not hold. */
#define REQUIRE(condition, problem)                                                                \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return refuse(NNHAL_INVALID_ARGUMENT, "%s: %s", __func__, problem);                    \
    } while (0)

enum { MESSAGE_SIZE = 2 * FAILURE_TEXT_SIZE + 2, NEVER_SECONDS = 100000000 };

/* messages.c. Those that give a status set this thread's message. */

__attribute__((format(printf, 2, 3))) nnhal_status refuse(nnhal_status status, const char *format,
                                                          ...);
__attribute__((format(printf, 1, 2))) void refuse_more(const char *format, ...);
nnhal_status refuse_memory(void);
/* For a call that has failed, or could not start. */
nnhal_status refuse_call(const Call *call, nnhal_status status);
/* Fills as much of the caller's struct as it has room for. */
nnhal_status fill_struct(void *target, const void *source, size_t size);
/* Copies what fits, as UTF-8 that cannot steer a terminal. */
void copy_printable(char *target, size_t capacity, const char *text);
const char *dtype_name(nnhal_dtype dtype);

/* drivers.c */

/* Those that are built in, and those of NNHAL_DRIVER_PATH, once. */
nnhal_status add_standard_drivers(void);

typedef struct KnownDevice {
    nnhal_device_info info;
    const nnhal_driver *driver;
    uint32_t index;
    const char *library;    /* NULL for a driver that is linked in */
    uint64_t library_stamp; /* of that file, from before it was loaded */
    struct KnownDevice *next;
} KnownDevice;

/* A bare driver name means its first device. NNHAL_UNAVAILABLE if there is none. */
nnhal_status find_device(const char *name, const KnownDevice **device);
/* By its own name, or a device's. It leaves the message alone. */
bool has_driver(const char *name);

/* Models */

typedef struct Certificate Certificate;

/* A device under one model's options. */
typedef struct OpenDevice {
    const KnownDevice *known;
    bool for_host;
    const Certificate *certificate; /* one that matches it, if any does */
    bool as_saved;                  /* its settings are those of the file's exported partitions */
    nnhal_settings settings;
    nnhal_traits traits;
    char digest[SHA256_HEX_SIZE]; /* of its driver's code, once a certificate has needed it */
    uint32_t number;
    struct OpenDevice *next;
} OpenDevice;

/* One of the file's programs. */
typedef struct Alternative {
    nnhal_model *model;
    Program program;
    const uint32_t *entries; /* of the directory: its own, then one for each constant */
    /* From the build on. */
    Constant *constants;
    OpenDevice **devices;
} Alternative;

typedef struct Text {
    struct Text *next;
    const char *text;
    const nnhal_attribute *option; /* of the driver `text` */
} Text;

typedef struct Options {
    Text *devices, *driver_options;
    Certificate *certificates;
    bool no_fallback, require_certificates, has_precision, has_seed, profile;
    nnhal_precision precision;
    nnhal_tuning_mode tuning_mode;
    double tuning_seconds, device_timeout;
    uint64_t prepared_bytes, seed;
    const char *tuning_cache_dir, *cache_dir;
    nnhal_priority priority;
    nnhal_preference preference;
    uint32_t threads;
} Options;

/* Memory that ends with the model, and perhaps holds a snapshot that does. */
typedef struct Kept {
    struct Kept *next;
    Snapshot *snapshot;
    Key key;
    max_align_t data[];
} Kept;

struct nnhal_model {
    atomic_int references;
    Kept *_Atomic kept;
    const char *name; /* for messages */

    const char *tensors; /* the file's bytes after its JSON header */
    bool mapped, borrowed;
    const DirectoryEntry *entries;
    uint32_t entry_count;
    atomic_bool *verified; /* for each entry */
    uint64_t digest;
    Alternative *alternatives;
    uint32_t alternative_count;
    nnhal_port *ports; /* the inputs, the outputs, then the states */
    uint32_t input_count, output_count, state_count;

    Options options;
    OpenDevice *devices;
    uint32_t cores;
    Model *built;
    nnhal_cache_state tuning;
    bool tuned_by_chance; /* a device has failed meanwhile, and may work the next time */
    atomic_int imported, missed;
    char notes[sizeof((nnhal_report *)0)->notes]; /* needs the lock */
};

struct nnhal_instance {
    atomic_int references;
    nnhal_model *model;
    Instance *instance;
};

struct nnhal_device_array {
    Buffer *buffer;
    uint64_t size;
    atomic_bool mapped;
    const char *device;
};

/* model.c */

/* Zeroed, or NULL. */
void *model_allocate(nnhal_model *model, size_t count, size_t size);
char *model_copy_text(nnhal_model *model, const char *text);
/* Takes the snapshot over, even if it fails. */
bool model_keep_snapshot(nnhal_model *model, Snapshot *snapshot, Key key);
nnhal_status model_check_snapshots(const nnhal_model *model);
/* Adds a line to the report, once. */
__attribute__((format(printf, 2, 3))) void model_note(nnhal_model *model, const char *format, ...);

/* ports.c */

nnhal_status describe_ports(nnhal_model *model);
const nnhal_port *state_ports(const nnhal_model *model);

/* directory.c */

nnhal_status read_directory(nnhal_model *model, const void *data, uint64_t size);
/* NULL if it does not match its checksum. */
const void *verified_entry(nnhal_model *model, uint32_t entry);
nnhal_status refuse_damaged(const nnhal_model *model, const char *flaw);

/* selection.c */

/* Refuses, with the operators, a program that only Python can run. */
nnhal_status check_runs_without_python(const Alternative *alternative);
/* The alternatives that the options and the devices allow, the preferred one first. */
nnhal_status select_alternatives(nnhal_model *model, Alternative **usable, uint32_t *count);
void key_add_device(Key *key, const OpenDevice *device);

/* certificates.c */

nnhal_status add_certificate(nnhal_model *model, const char *path);
/* NNHAL_UNSUPPORTED for an operation that its device did not pass, and NNHAL_INVALID_ARGUMENT for a
 * device that has certificates, but matches none. */
nnhal_status check_certificates(nnhal_model *model, const Alternative *alternative);
/* Of the one that applies, or "". */
const char *certificate_path(const OpenDevice *device);
/* Adds those to the report that are outdated, or apply to no open device. */
void note_certificates(nnhal_model *model);

/* build.c */

/* A model of the executor that has these programs, or NULL. */
nnhal_status load_alternatives(nnhal_model *model, const Host *host, Alternative *const *listed,
                               uint32_t count, Model **loaded);
/* Runs a call to its outcome, unless `status`, that of setting it up, is a failure. */
nnhal_status perform_call(Call *call, nnhal_status status, CallOptions options);
/* For a call that has no inputs. */
nnhal_status perform_unbound(Instance *instance, CallMode mode);
/* Gives a new call the sample shapes, and `inputs` unless that is NULL, and waits for it. */
nnhal_status perform_sample(const nnhal_model *model, Call *call, void *const *inputs,
                            CallOptions options);
nnhal_status prepare_sample(const nnhal_model *model, Instance *instance);

/* contender.c */

typedef struct Contender {
    atomic_int references; /* a driver that hangs keeps one */
    nnhal_model *model;
    Model *loaded;
    Instance *instance;
    Call *run;       /* the last, with its results */
    int64_t best_ns; /* of those that were timed, or INT64_MAX */
    void *inputs[];
} Contender;

/* With the last two, floats are positive, and all masks, counts and indices are the same. */
typedef enum { INPUTS_VARIED, INPUTS_ONES, INPUTS_ZEROS, INPUT_KINDS } InputKind;

/* Release `*made`, which may be NULL, even if this fails. */
nnhal_status contender_new(nnhal_model *model, Alternative *alternative, Contender **made);
void contender_release(Contender *contender);
/* Makes up its inputs. Equal arguments give equal ones. */
nnhal_status contender_draw(Contender *contender, InputKind kind, uint32_t seed);
/* Returns by the deadline, whatever the driver does. After that, only release the contender. */
nnhal_status contender_run(Contender *contender, int64_t deadline_ns);
/* A few runs, for `best_ns`. */
nnhal_status contender_time(Contender *contender, int64_t end_ns);

/* trial.c */

/* Keeps those of the alternatives that need no trial, or win it. */
nnhal_status hold_trials(nnhal_model *model, Alternative **usable, uint32_t *count);

/* tuning.c */

/* Gives the devices their choices, and may put another alternative first. */
nnhal_status tune_model(nnhal_model *model, Alternative **usable, uint32_t count);

/* cache.c */

/* Its size keeps what follows it aligned. */
typedef struct EntryHeader {
    char magic[8];
    Key key;
    uint64_t size, checksum, reserved[3];
} EntryHeader;

/* What was stored under the key, which lasts as long as the model; or NULL. */
const void *cache_find(nnhal_model *model, const char *folder, Key key, uint64_t *size);
/* Room for an entry's bytes, which cache_store or cache_discard takes back. NULL if there is none.
 */
void *cache_entry_new(uint64_t size);
void cache_store(nnhal_model *model, const char *folder, Key key, void *entry, uint64_t size);
void cache_discard(void *entry);

/* partitions.c */

nnhal_status prepare_stored(Call *call, void *alternative, Preparation *preparation,
                            nnhal_error *error);
/* Has the executor ask for each shape that the file has a partition for. */
bool mark_exported_shapes(Model *loaded, Alternative *alternative);

/* call.c */

void call_completed(Call *run);
void call_disposed(void *call);

/* The nnhal API for applications. It runs the files that `compiled.save` writes, with no Python.
 *
 *   nnhal_model_open -> nnhal_model_set_* -> nnhal_model_build
 *   -> nnhal_instance_create -> nnhal_call_create -> nnhal_call_set_input -> nnhal_call_run
 *   -> nnhal_call_get_output
 *
 * Versions
 *   - The rules of driver.h hold here too. Functions are only added, enum values never change, and
 *     structs only grow at the end. Set a struct's `struct_size` before a function fills it, as
 *     NNHAL_INIT does: the library writes no further. A program works with any later library.
 *
 * Errors
 *   - A function that can fail gives a status, and nnhal_last_message then says why. It changes
 *     nothing, and sets a handle that it would have made to NULL.
 *   - NNHAL_INVALID_ARGUMENT: a null pointer, a wrong index, type, shape or value, or calls out of
 *     order. NNHAL_INVALID_GRAPH: a missing or damaged file. NNHAL_UNSUPPORTED: a sound file that
 *     this library cannot run. NNHAL_UNAVAILABLE: an absent device. NNHAL_FAILED: a driver's fault.
 *
 * Ownership
 *   - Release each handle once, in any order: a call keeps its instance, and an instance its model.
 *     Releasing NULL does nothing.
 *   - What you pass is copied or is borrowed for that function, unless its comment says otherwise.
 *   - Text and arrays that the library points to are its own. Those of a device last as long as the
 *     process, and those of a model until you release it.
 *   - Text is UTF-8, and ends with a NUL.
 *
 * Threads
 *   - Any function may be called from any thread, and at the same time as any other, but for these:
 *     nothing overlaps the setters or the build of the same model; only nnhal_call_wait and
 *     nnhal_call_cancel overlap another function of the same call; nothing follows a release.
 *   - The child of a fork may use the models, instances and idle calls that it inherits. What lies
 *     in a device's own memory stays the parent's: device arrays, and a state until it is reset.
 */
#ifndef NNHAL_NNHAL_H
#define NNHAL_NNHAL_H

#include "driver.h"

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && !defined(NNHAL_BUILDING_LIBRARY)
#define NNHAL_API __declspec(dllimport)
#else
#define NNHAL_API NNHAL_EXPORT
#endif

/* Declares a zeroed struct with its size set: NNHAL_INIT(nnhal_array, result); */
#ifdef __cplusplus
#define NNHAL_INIT(type, name)                                                                     \
    type name = {};                                                                                \
    name.struct_size = sizeof(type)
#else
#define NNHAL_INIT(type, name) type name = {.struct_size = sizeof(type)}
#endif

/* Counts additions to this header. All is of level 1 unless it says "since". */
enum { NNHAL_API_LEVEL = 2 };

/* The library's NNHAL_API_LEVEL, and its release, such as "0.1.0". */
NNHAL_API uint32_t nnhal_api_level(void);
NNHAL_API const char *nnhal_version(void);

/* Why this thread's latest failed function failed. Valid until the thread calls another. */
NNHAL_API const char *nnhal_last_message(void);

/* Devices
 *
 * `cpu` is built in. The libraries that NNHAL_DRIVER_PATH names are loaded on first use. A later
 * driver hides an earlier one of the same name from the models that are built afterwards. */

/* Loads a driver's shared library, or each one in a folder, for good. If one of a folder's fails,
 * the others are still loaded. */
NNHAL_API nnhal_status nnhal_load_drivers(const char *path);

/* Adds a driver that is linked into the program. Its table must last as long as the process. */
NNHAL_API nnhal_status nnhal_register_driver(const nnhal_driver *driver);

typedef struct nnhal_device_info {
    uint32_t struct_size;
    nnhal_device_kind kind;
    const char *name; /* "driver" or "driver:device" */
    const char *driver, *version, *description;
    uint32_t feature_level;
    uint32_t reserved;
} nnhal_device_info;

/* The devices that can be used now. */
NNHAL_API nnhal_status nnhal_device_count(uint32_t *count);
NNHAL_API nnhal_status nnhal_get_device(uint32_t index, nnhal_device_info *info);

/* Device arrays, since level 2
 *
 * Bytes that lie on a device, so that one model's output is another's input with no trip to the
 * host. A device with no memory of its own keeps them in the host's. An array has any number of
 * readers or one writer: a function or a run that would break that is refused. */

typedef struct nnhal_device_array nnhal_device_array;

/* `data` has its first contents, or is NULL for zeros. */
NNHAL_API nnhal_status nnhal_device_array_create(const char *device, const void *data,
                                                 uint64_t size, nnhal_device_array **array);
/* The same bytes as the handle's, with no copy, if the device can share them. */
NNHAL_API nnhal_status nnhal_device_array_import(const char *device, const nnhal_handle *handle,
                                                 nnhal_device_array **array);
/* Fills in a handle of the kind that is set, which lasts as long as the array. */
NNHAL_API nnhal_status nnhal_device_array_export(nnhal_device_array *array, nnhal_handle *handle);
/* These two copy its first `size` bytes. */
NNHAL_API nnhal_status nnhal_device_array_read(nnhal_device_array *array, void *data,
                                               uint64_t size);
NNHAL_API nnhal_status nnhal_device_array_write(nnhal_device_array *array, const void *data,
                                                uint64_t size);
/* Makes the host its writer, at *data, until it is unmapped or released. */
NNHAL_API nnhal_status nnhal_device_array_map(nnhal_device_array *array, void **data);
NNHAL_API nnhal_status nnhal_device_array_unmap(nnhal_device_array *array);
/* A call that has it as an argument keeps its memory. */
NNHAL_API void nnhal_device_array_release(nnhal_device_array *array);

/* Models */

typedef struct nnhal_model nnhal_model;

/* The model does not depend on its file afterwards. */
NNHAL_API nnhal_status nnhal_model_open(const char *path, nnhal_model **model);

/* With NNHAL_BORROW, `data` is aligned to 64 bytes, and stays unchanged until the model and all
 * that was made from it are released. */
typedef int32_t nnhal_ownership;
enum { NNHAL_COPY = 0, NNHAL_BORROW = 1 };
NNHAL_API nnhal_status nnhal_model_open_memory(const void *data, uint64_t size,
                                               nnhal_ownership ownership, nnhal_model **model);

NNHAL_API void nnhal_model_release(nnhal_model *model);

/* An input, an output or a state. A quantized one crosses this API as its stored integers. */
typedef struct nnhal_port {
    uint32_t struct_size;
    nnhal_dtype dtype;
    const char *name;
    const char *type; /* as text, with the names of its symbolic sizes: "float32[batch, 10]" */
    uint32_t rank;
    uint32_t reserved;
    const int64_t *shape; /* -1 for a symbolic size */
    /* For each axis: the bounds of its size, which are 0 and INT64_MAX if it has none, and a
     * plausible size. All are -1 where the run decides. */
    const int64_t *min_shape, *max_shape, *sample_shape;
    const nnhal_quantization *quantization; /* or NULL */
} nnhal_port;

/* These work before the build too. */
NNHAL_API nnhal_status nnhal_model_port_counts(const nnhal_model *model, uint32_t *inputs,
                                               uint32_t *outputs);
NNHAL_API nnhal_status nnhal_model_get_input(const nnhal_model *model, uint32_t index,
                                             nnhal_port *port);
NNHAL_API nnhal_status nnhal_model_get_output(const nnhal_model *model, uint32_t index,
                                              nnhal_port *port);
NNHAL_API nnhal_status nnhal_model_find_input(const nnhal_model *model, const char *name,
                                              uint32_t *index);
NNHAL_API nnhal_status nnhal_model_find_output(const nnhal_model *model, const char *name,
                                               uint32_t *index);
/* Since level 2. */
NNHAL_API nnhal_status nnhal_model_state_count(const nnhal_model *model, uint32_t *count);
NNHAL_API nnhal_status nnhal_model_get_state(const nnhal_model *model, uint32_t index,
                                             nnhal_port *port);
NNHAL_API nnhal_status nnhal_model_find_state(const nnhal_model *model, const char *name,
                                              uint32_t *index);

/* Options, before the build. They mean what those of nnhal.Options do in Python.
 *
 * A file holds one or more programs: the split that it was compiled with, then each of its devices
 * first in line, then `cpu` alone. The build takes the first that the options and the devices at
 * hand allow. A device that cannot prepare, is full or is lost makes way for the next program. */

/* In order of preference, once for each. By default, the devices that the file was compiled for.
 * An accelerator that was not named then either needs a certificate, or must prove right and faster
 * than `cpu` in a trial, within the tuning budget. Either cache folder keeps the verdict. */
NNHAL_API nnhal_status nnhal_model_add_device(nnhal_model *model, const char *name);
/* On by default. Without it, an absent or failing device is an error. */
NNHAL_API nnhal_status nnhal_model_set_fallback(nnhal_model *model, int32_t allowed);
/* By default, that which the file was compiled with. */
NNHAL_API nnhal_status nnhal_model_set_precision(nnhal_model *model, nnhal_precision precision);

typedef int32_t nnhal_tuning_mode;
enum {
    NNHAL_TUNING_OFF = 0,
    NNHAL_TUNING_AUTO = 1,         /* drivers time their own choices */
    NNHAL_TUNING_HETEROGENEOUS = 2 /* the file's programs are timed against each other too */
};
NNHAL_API nnhal_status nnhal_model_set_tuning_mode(nnhal_model *model, nnhal_tuning_mode mode);
/* 60 by default. */
NNHAL_API nnhal_status nnhal_model_set_tuning_budget(nnhal_model *model, double seconds);

/* Folders for tuning results and for prepared partitions, which are made if need be. A damaged
 * entry or a full disk never fails a build. Use folders that only you can write to. */
NNHAL_API nnhal_status nnhal_model_set_tuning_cache_dir(nnhal_model *model, const char *path);
NNHAL_API nnhal_status nnhal_model_set_cache_dir(nnhal_model *model, const char *path);

/* Among this process's work on a device. */
NNHAL_API nnhal_status nnhal_model_set_priority(nnhal_model *model, nnhal_priority priority);
NNHAL_API nnhal_status nnhal_model_set_preference(nnhal_model *model, nnhal_preference preference);
/* At most, and with 0 or by default, what the affinity mask and the cgroup quota allow. */
NNHAL_API nnhal_status nnhal_model_set_threads(nnhal_model *model, uint32_t threads);
/* A file from `nnhal conform --certificate`. A device that has one runs only what it passed. It is
 * read here, and the build matches it with the driver. Its signature is not checked. */
NNHAL_API nnhal_status nnhal_model_add_certificate(nnhal_model *model, const char *path);
/* Off by default. With it, no device is used without a certificate of the current suite. */
NNHAL_API nnhal_status nnhal_model_require_certificates(nnhal_model *model, int32_t on);
/* It takes the place of the option of that name which the file was compiled with. */
NNHAL_API nnhal_status nnhal_model_set_driver_option(nnhal_model *model, const char *driver,
                                                     const nnhal_attribute *option);
/* Since level 2. A device whose fence has not fired after this long is lost. 120 by default. */
NNHAL_API nnhal_status nnhal_model_set_device_timeout(nnhal_model *model, double seconds);
/* Since level 2. What a device may hold for the sets of shapes that it has prepared. The two that
 * were used last stay in any case. 256 MiB by default. */
NNHAL_API nnhal_status nnhal_model_set_prepared_bytes(nnhal_model *model, uint64_t bytes);
/* Since level 2. Each instance starts the model's random numbers from it, and again after a reset.
 * By default, each gets a seed of its own from the system. */
NNHAL_API nnhal_status nnhal_model_set_seed(nnhal_model *model, uint64_t seed);
/* Times each partition and operation, for the report. */
NNHAL_API nnhal_status nnhal_model_set_profile(nnhal_model *model, int32_t on);

/* Chooses the devices, tunes, and prepares for the sample shapes. After a failure, the options may
 * be changed for another try. To take back a device or a certificate, open the model again. */
NNHAL_API nnhal_status nnhal_model_build(nnhal_model *model);

/* What runs where, after the build. It changes if a device fails. */

typedef int32_t nnhal_cache_state;
enum { NNHAL_CACHE_OFF = 0, NNHAL_CACHE_MISS = 1, NNHAL_CACHE_HIT = 2 };

typedef struct nnhal_report {
    uint32_t struct_size;
    uint32_t partition_count;
    nnhal_cache_state cache;  /* of prepared partitions, in the file or the folder */
    nnhal_cache_state tuning; /* a miss means that the build has measured */
    /* Lines on trials, on the devices that were skipped and on the caches, which may be none. */
    char notes[1024];
    uint64_t transfers; /* since level 2: the bytes that runs have copied between memories */
} nnhal_report;

/* Times are means over the runs so far, and 0 without a profile. */
typedef struct nnhal_partition_info {
    uint32_t struct_size;
    uint32_t operation_count;
    const char *device;
    double milliseconds;
    const char *certificate; /* the path of the one that its device is held to, or "" */
} nnhal_partition_info;

typedef struct nnhal_operation_info {
    uint32_t struct_size;
    uint32_t fused_count;      /* how many of the model's operators it stands for */
    const char *type;          /* such as "Conv" */
    const char *name, *source; /* of the first of those, such as "conv_7" and "features.3" */
    double milliseconds;
} nnhal_operation_info;

NNHAL_API nnhal_status nnhal_model_get_report(const nnhal_model *model, nnhal_report *report);
NNHAL_API nnhal_status nnhal_model_get_partition(const nnhal_model *model, uint32_t partition,
                                                 nnhal_partition_info *info);
NNHAL_API nnhal_status nnhal_model_get_operation(const nnhal_model *model, uint32_t partition,
                                                 uint32_t operation, nnhal_operation_info *info);

/* Instances
 *
 * Each has a state of its own, if the model has any, and all share the prepared weights. Runs on
 * one state take place in the order in which they were begun, and change it only if they succeed.
 */

typedef struct nnhal_instance nnhal_instance;

NNHAL_API nnhal_status nnhal_instance_create(nnhal_model *model, nnhal_instance **instance);
/* Returns the state to its first value, after the runs that were begun before. */
NNHAL_API nnhal_status nnhal_instance_reset(nnhal_instance *instance);
/* These three are since level 2, and wait for those runs too. `size` is that of the whole state. A
 * copy shares each state's memory with its original until one of them changes it. A state that
 * grows, as a key-value cache does, is not read or written, and its port has its first shape. */
NNHAL_API nnhal_status nnhal_instance_read_state(nnhal_instance *instance, uint32_t index,
                                                 void *data, uint64_t size);
NNHAL_API nnhal_status nnhal_instance_write_state(nnhal_instance *instance, uint32_t index,
                                                  const void *data, uint64_t size);
NNHAL_API nnhal_status nnhal_instance_copy(nnhal_instance *instance, nnhal_instance **copy);
NNHAL_API void nnhal_instance_release(nnhal_instance *instance);

/* Calls
 *
 * A call holds the arguments and the results of one run at a time, and can be run again. Give each
 * thread its own. A model keeps the memory of its runs, and what it has prepared for its last 32
 * sets of shapes, within its prepared bytes. A run with such shapes allocates nothing, unless more
 * runs overlap than before or it has to start a thread. */

typedef struct nnhal_call nnhal_call;

NNHAL_API nnhal_status nnhal_call_create(nnhal_instance *instance, nnhal_call **call);
/* Cancels a run that is under way, and waits for its callback unless it is called from there. With
 * NNHAL_BORROW, it also waits for a driver that has gone on with a stopped run. */
NNHAL_API void nnhal_call_release(nnhal_call *call);

/* `data` is dense, row-major and aligned to its elements, and has `size` bytes. Each later run
 * reads it, so it must be valid whenever one begins. `shape` is copied. It may be NULL, with a
 * `rank` of 0, for an input that has no symbolic size. */
NNHAL_API nnhal_status nnhal_call_set_input(nnhal_call *call, uint32_t index, nnhal_dtype dtype,
                                            const int64_t *shape, uint32_t rank, const void *data,
                                            uint64_t size);

/* Optional: each later run writes that output to your buffer, and fails if it needs more than
 * `capacity` bytes. The buffer is aligned to its elements, and overlaps no input and no other
 * buffer. After a failure it may be partly written. With NULL, the call has memory of its own
 * again. */
NNHAL_API nnhal_status nnhal_call_set_output(nnhal_call *call, uint32_t index, void *data,
                                             uint64_t capacity);

/* Since level 2: the same two for the first bytes of a device array. One of another device than the
 * model's is copied by way of the host. */
NNHAL_API nnhal_status nnhal_call_set_device_input(nnhal_call *call, uint32_t index,
                                                   nnhal_dtype dtype, const int64_t *shape,
                                                   uint32_t rank, nnhal_device_array *array);
NNHAL_API nnhal_status nnhal_call_set_device_output(nnhal_call *call, uint32_t index,
                                                    nnhal_device_array *array);

/* Each later run fails with NNHAL_DEADLINE_EXCEEDED this long after it has begun, whatever the
 * driver does. Preparing new sizes counts. Such a run copies its inputs. With 0, there is no
 * deadline. */
NNHAL_API nnhal_status nnhal_call_set_deadline(nnhal_call *call, double seconds);

/* Prepares for the inputs' shapes, ahead of a run. */
NNHAL_API nnhal_status nnhal_call_prepare(nnhal_call *call);

/* Since level 2. The shape that an output will have for the inputs as they are set, with -1 where
 * the run decides. `shape` has room for the port's rank. */
NNHAL_API nnhal_status nnhal_call_get_output_shape(nnhal_call *call, uint32_t index,
                                                   int64_t *shape);

/* Runs the model. When it returns, nothing uses your memory any more. */
NNHAL_API nnhal_status nnhal_call_run(nnhal_call *call);

/* Called once, on a thread of the library, where nnhal_last_message explains a failure. It may use
 * the call, begin its next run, or release it. */
typedef void (*nnhal_callback)(nnhal_call *call, nnhal_status status, void *user);

/* Begins a run in the background, on a copy of the inputs. If this fails, there is no run and no
 * callback. Leave the output buffers alone until the run has ended. `callback` may be NULL. */
NNHAL_API nnhal_status nnhal_call_start(nnhal_call *call, nnhal_callback callback, void *user);

/* Waits until the call is idle and its callback has returned, and gives the status of the last run.
 * If that takes more than `seconds`, it gives NNHAL_PENDING, and the run goes on. A negative number
 * sets no limit. */
NNHAL_API nnhal_status nnhal_call_wait(nnhal_call *call, double seconds);

/* Asks the run that is under way, if any, to end with NNHAL_CANCELLED. It may be too late for that,
 * so go by the run's own status. */
NNHAL_API nnhal_status nnhal_call_cancel(nnhal_call *call);

typedef struct nnhal_array {
    uint32_t struct_size;
    nnhal_dtype dtype;
    uint32_t rank;
    uint32_t reserved;
    const int64_t *shape;
    const void *data; /* your buffer, if the output has one; NULL if it has a device array */
    uint64_t size;    /* in bytes */
} nnhal_array;

/* A result of the last run, which must have succeeded. It is valid until the call's next run begins
 * or the call is released, and may be an input of that run, but of no later one. */
NNHAL_API nnhal_status nnhal_call_get_output(const nnhal_call *call, uint32_t index,
                                             nnhal_array *array);

#ifdef __cplusplus
}
#endif

#endif

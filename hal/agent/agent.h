/* nnhal-agent holds one driver on the machine that it lives on, and does with it what a host's
 * requests say. All that decides is in the host: nnhal/driver/remote. */
#pragma once

#include <nnhal/aids.h>
#include <pthread.h>
#include <stdatomic.h>

#include "api/sha256.h"
#include "api/xxh64.h"
#include "os/os.h"
#include "wire.h"

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const nnhal_status tried = (expression);                                                   \
        if (tried != NNHAL_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

/* objects.c: what the agent holds, under numbers that the host chose. */

typedef enum Kind {
    BLOCK = 1,
    CONTEXT = 2,
    PARTITION = 4,
    MEMORY = 8,
    FENCE = 16,
    SHARED_FILE = 32
} Kind;

typedef struct Object Object;

/* An entry of a list of references. */
typedef struct Link {
    struct Link *next;
    Object *object;
} Link;

struct Object {
    Kind kind;
    atomic_int references;
    void *handle;    /* the driver's */
    bool made;       /* whether there is a handle to release, which may be NULL */
    Link *needed;    /* what must outlive it: a context's constants, a fence's buffers */
    Object *context; /* of a partition */
    pthread_mutex_t lock;
    uint32_t operation_count, output_count;

    char *data; /* of a block or a file, or of memory while it is mapped */
    uint64_t size;
    int descriptor; /* of a file */
    char *region;   /* a block's pages, and the guard bytes that follow `data` in them */
    size_t region_size, gap;
    uint8_t guard;
    uint64_t checksum;            /* of what the host last wrote or read */
    _Atomic int64_t cancelled_ns; /* when a signal's block was first set to cancel */
};

/* A command under way. What it allocates and refers to lasts until it ends. */
typedef struct Command {
    Reader arguments;
    Writer results;
    nnhal_error error;
    bool out_of_memory;
    Link *held;
    struct Allocation *allocations;
} Command;

/* Zeroed, or NULL. */
void *command_allocate(Command *command, size_t count, size_t size);
/* Call it after the last argument is read, and use no argument unless it passes. */
nnhal_status command_check(Command *command);
void command_end(Command *command);

/* Reads a number. NULL, which makes the command malformed, unless it is of one of `kinds`. */
Object *read_object(Command *command, unsigned kinds);
/* The same, but the number 0 stands for none. */
Object *read_optional(Command *command, unsigned kinds);
/* The command holds it, and nothing else does until it is published. NULL if there is no memory. */
Object *object_new(Command *command, Kind kind);
nnhal_status object_publish(Command *command, Object *object, uint64_t number);
/* Adds a reference to `list`, unless it has one. */
bool link_object(Link **list, Object *object);
void release_links(Link *list);
void release_everything(void);

/* blocks.c: host memory between guard bytes and a protected page. */

void block_free(Object *block);

/* files.c */

void file_free(Object *file);

/* drivers.c */

/* Set before the first request: the library to load, or else the driver that is linked in. */
extern const char *driver_library;
extern const nnhal_driver *(*linked_driver)(void);
/* NULL until it is opened. It is a copy that has each field, with NULL for those that it lacks. */
extern const nnhal_driver *_Atomic driver;

/* Reads a device's index. */
uint32_t read_device(Command *command);

/* requests.c */

/* Trusts nothing in `request`, which is aligned to 8 bytes. */
void answer(Bytes request, Writer *reply);

/* server.c */

enum { EXIT_DISCONNECTED = 117, EXIT_GARBLED = 118 };

bool send_frame(int output, uint64_t tag, const Writer *body);
/* Answers requests, several at once, and ends the process when the host hangs up. */
_Noreturn void serve(int input, int output);

/* Each command: its name, and the function of the driver's table that it needs, if any. */
#define COMMANDS(PLAIN, DRIVERS)                                                                   \
    PLAIN(open)                                                                                    \
    PLAIN(release)                                                                                 \
    PLAIN(usage)                                                                                   \
    PLAIN(block)                                                                                   \
    PLAIN(write)                                                                                   \
    PLAIN(read)                                                                                    \
    PLAIN(inspect)                                                                                 \
    PLAIN(file)                                                                                    \
    PLAIN(signal)                                                                                  \
    DRIVERS(get_traits)                                                                            \
    DRIVERS(get_support)                                                                           \
    DRIVERS(create_context)                                                                        \
    DRIVERS(prepare)                                                                               \
    DRIVERS(import_partition)                                                                      \
    DRIVERS(export_partition)                                                                      \
    DRIVERS(export_tuning)                                                                         \
    DRIVERS(describe_partition)                                                                    \
    DRIVERS(execute)                                                                               \
    DRIVERS(enqueue)                                                                               \
    DRIVERS(wait_fence)                                                                            \
    DRIVERS(allocate)                                                                              \
    DRIVERS(copy)                                                                                  \
    DRIVERS(map_memory)                                                                            \
    DRIVERS(unmap_memory)                                                                          \
    DRIVERS(import_memory)                                                                         \
    DRIVERS(export_memory)

#define DECLARE_COMMAND(name) nnhal_status do_##name(Command *command);
COMMANDS(DECLARE_COMMAND, DECLARE_COMMAND)

/* Loads the driver, and tells the host what it is. */
#include <errno.h>

#include "agent.h"
#include "os/files.h"

const char *driver_library;
const nnhal_driver *(*linked_driver)(void);
const nnhal_driver *_Atomic driver;

static uint32_t device_count;

static nnhal_status digest_library(char digest[SHA256_HEX_SIZE], nnhal_error *error) {
    Snapshot *file = os_snapshot(driver_library);
    if (!file)
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1, "cannot read %s: %s", driver_library,
                          errno == ESPIPE ? "it is not a file" : strerror(errno));
    sha256_of_library(file->data, file->size, digest);
    os_snapshot_release(file);
    return NNHAL_OK;
}

static nnhal_status load(nnhal_driver *copy, char digest[SHA256_HEX_SIZE], nnhal_error *error) {
    const nnhal_driver *(*get_driver)(void) = linked_driver;
    if (driver_library) {
        char reason[NNHAL_MESSAGE_SIZE];
        TRY(digest_library(digest, error));
        void *symbol = os_load_symbol(driver_library, "nnhal_get_driver", reason, sizeof reason);
        if (!symbol)
            return nnhal_fail(error, NNHAL_UNAVAILABLE, -1, "cannot load a driver: %s", reason);
        memcpy(&get_driver, &symbol, sizeof symbol);
    }
    const nnhal_driver *table = get_driver();
    if (!table)
        return nnhal_fail(error, NNHAL_FAILED, -1, "nnhal_get_driver gave NULL");
    if (table->abi_version != NNHAL_ABI_VERSION)
        return nnhal_fail(error, NNHAL_FAILED, -1,
                          "the driver has ABI version %u, which is incompatible with the agent's "
                          "version %d. Rebuild it against this nnhal's header.",
                          table->abi_version, NNHAL_ABI_VERSION);
    memcpy(copy, table, table->struct_size < sizeof *copy ? table->struct_size : sizeof *copy);
    if (!(copy->name && copy->version && copy->get_devices && copy->get_traits &&
          copy->get_support && copy->create_context && copy->release_context && copy->prepare &&
          copy->release_partition && copy->execute))
        return nnhal_fail(error, NNHAL_FAILED, -1, "the table lacks what every driver must set");
    const bool fences = copy->wait_fence && copy->release_fence;
    if ((!fences && (copy->enqueue || copy->copy)) ||
        ((copy->allocate || copy->import_memory) && !copy->release_memory))
        return nnhal_fail(error, NNHAL_FAILED, -1,
                          "the table has only some of the functions that go together");
    return NNHAL_OK;
}

nnhal_status do_open(Command *command) {
    static nnhal_driver table;
    char digest[SHA256_HEX_SIZE] = "";
    command->arguments.malformed |= driver != NULL;
    TRY(command_check(command));
    TRY(load(&table, digest, &command->error));
    const nnhal_device *const *devices = NULL;
    TRY(table.get_devices(&devices, &device_count, &command->error));
    Writer *results = &command->results;
    write_text(results, table.name);
    write_text(results, table.version);
    write_text(results, digest);
    write_text(results, table.build_id);
    write_word(results, table.feature_level);
#define SKIP(name)
#define NAME_IF_OFFERED(name) strcat(offered, table.name ? #name " " : "");
    char offered[NNHAL_MESSAGE_SIZE * 2] = "";
    COMMANDS(SKIP, NAME_IF_OFFERED)
    write_text(results, offered);
    write_word(results, device_count);
    for (uint32_t i = 0; i < device_count; i++) {
        if (!devices || !devices[i] || !NNHAL_HAS(nnhal_device, devices[i], description))
            return nnhal_fail(&command->error, NNHAL_FAILED, -1, "it listed a malformed device");
        write_text(results, devices[i]->name);
        write_word(results, (uint64_t)devices[i]->kind);
        write_text(results, devices[i]->description);
    }
    driver = &table;
    return NNHAL_OK;
}

uint32_t read_device(Command *command) {
    const uint64_t index = read_word(&command->arguments);
    command->arguments.malformed |= index >= device_count;
    return (uint32_t)index;
}

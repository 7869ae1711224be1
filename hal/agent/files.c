/* Memory that is shared through a file. The agent is that file's other user, in the host's place.
 */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"

enum { MOST_FILE_BYTES = 1 << 22 };

void file_free(Object *file) {
    if (file->data)
        munmap(file->data, file->size);
    close(file->descriptor);
}

/* Maps the first bytes, through a descriptor of its own. */
static nnhal_status publish_file(Command *command, int descriptor, uint64_t size, uint64_t number) {
    Object *file = object_new(command, SHARED_FILE);
    TRY(command_check(command));
    file->made = (file->descriptor = dup(descriptor)) >= 0;
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        return nnhal_fail(&command->error, NNHAL_FAILED, -1,
                          "the descriptor of a handle cannot be mapped: %s", strerror(errno));
    file->data = data;
    file->size = size;
    return object_publish(command, file, number);
}

nnhal_status do_file(Command *command) {
    const uint64_t number = read_word(&command->arguments), size = read_word(&command->arguments);
    command->arguments.malformed |= size > MOST_FILE_BYTES;
    TRY(command_check(command));
    FILE *stream = tmpfile();
    const nnhal_status status =
        stream && !ftruncate(fileno(stream), (off_t)size)
            ? publish_file(command, fileno(stream), size, number)
            : nnhal_fail(&command->error, NNHAL_FAILED, -1,
                         "the agent cannot make a temporary file: %s", strerror(errno));
    if (stream)
        fclose(stream);
    return status;
}

/* Of a file, or with none of a native handle. */
nnhal_status do_import_memory(Command *command) {
    Reader *arguments = &command->arguments;
    const uint64_t number = read_word(arguments);
    const uint32_t device = read_device(command);
    const Object *file = read_optional(command, SHARED_FILE);
    nnhal_handle handle = {.struct_size = sizeof handle,
                           .kind = file ? NNHAL_HANDLE_FILE : NNHAL_HANDLE_NATIVE};
    handle.value = (int64_t)read_word(arguments);
    handle.offset = read_word(arguments);
    handle.size = read_word(arguments);
    Object *memory = object_new(command, MEMORY);
    TRY(command_check(command));
    if (file)
        handle.value = dup(file->descriptor);
    nnhal_memory *made = NULL;
    const nnhal_status status = driver->import_memory(device, &handle, &made, &command->error);
    const bool kept_open = !file || handle.value < 0 || !close((int)handle.value);
    TRY(status);
    memory->handle = made;
    memory->made = true;
    memory->size = handle.size;
    if (!kept_open)
        return nnhal_fail(&command->error, NNHAL_FAILED, -1,
                          "the driver closed the descriptor that it imported");
    return object_publish(command, memory, number);
}

/* As a file if there is a number for that, and otherwise as a native handle. */
nnhal_status do_export_memory(Command *command) {
    const Object *memory = read_object(command, MEMORY);
    const uint64_t number = read_word(&command->arguments);
    TRY(command_check(command));
    nnhal_handle handle = {.struct_size = sizeof handle,
                           .kind = number ? NNHAL_HANDLE_FILE : NNHAL_HANDLE_NATIVE};
    TRY(driver->export_memory(memory->handle, &handle, &command->error));
    write_word(&command->results, (uint64_t)handle.value);
    write_word(&command->results, handle.offset);
    write_word(&command->results, handle.size);
    return number ? publish_file(command, (int)handle.value, handle.offset + memory->size, number)
                  : NNHAL_OK;
}

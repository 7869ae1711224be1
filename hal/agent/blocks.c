/* Buffers that show a driver's stray reads and writes, as the conformance suite's own do. */
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"

#ifndef MOST_BLOCK_BYTES
#define MOST_BLOCK_BYTES (SIZE_MAX / 2)
#endif

enum { BEFORE = 256, MOST_GAP = 1 << 13, POOLED_ORDERS = 21 };
enum { INTACT, CHANGED, WRITTEN_BEFORE, WRITTEN_PAST };

/* Regions of up to a megabyte that are free, by the logarithm of their size. Each holds the next.
 */
static void *pools[POOLED_ORDERS];

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static int order_of(size_t size) {
    int order = 0;
    while (order < POOLED_ORDERS && (size_t)1 << order < size)
        order++;
    return order;
}

static bool take_region(Object *block, size_t least) {
    const size_t page = page_size(), pages = (least + page - 1) / page * page;
    const int order = order_of(pages);
    block->region_size = order < POOLED_ORDERS ? (size_t)1 << order : pages;
    os_lock();
    if (order < POOLED_ORDERS && (block->region = pools[order]))
        memcpy(&pools[order], block->region, sizeof *pools);
    os_unlock();
    if (block->region)
        return true;
    char *region = mmap(NULL, block->region_size + page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED)
        return false;
    if (mprotect(region + block->region_size, page, PROT_NONE)) {
        munmap(region, block->region_size + page);
        return false;
    }
    block->region = region;
    return true;
}

void block_free(Object *block) {
    const int order = order_of(block->region_size);
    if (order == POOLED_ORDERS) {
        munmap(block->region, block->region_size + page_size());
        return;
    }
    os_lock();
    memcpy(block->region, &pools[order], sizeof *pools);
    pools[order] = block->region;
    os_unlock();
}

/* Its number, its size, how far before the protected page it ends, and its guard byte. */
nnhal_status do_block(Command *command) {
    Reader *arguments = &command->arguments;
    const uint64_t number = read_word(arguments), size = read_word(arguments);
    const uint64_t gap = read_word(arguments), guard = read_word(arguments);
    arguments->malformed |= gap > MOST_GAP;
    Object *block = object_new(command, BLOCK);
    TRY(command_check(command));
    command->out_of_memory = size > MOST_BLOCK_BYTES || !take_region(block, BEFORE + size + gap);
    TRY(command_check(command));
    block->size = size;
    block->gap = gap;
    block->guard = (uint8_t)guard;
    block->data = block->region + block->region_size - gap - size;
    memset(block->data - BEFORE, block->guard, BEFORE);
    memset(block->data + size, block->guard, gap);
    return object_publish(command, block, number);
}

/* A block, a file, or memory that is mapped. */
static Object *read_accessible(Command *command) {
    Object *object = read_object(command, BLOCK | SHARED_FILE | MEMORY);
    command->arguments.malformed |= object && !object->data;
    return object;
}

/* One byte stands for all. */
nnhal_status do_write(Command *command) {
    Object *object = read_accessible(command);
    const Bytes content = read_bytes(&command->arguments);
    command->arguments.malformed |= object && content.size != object->size && content.size != 1;
    TRY(command_check(command));
    if (content.size == 1)
        memset(object->data, content.data[0], object->size);
    else
        memcpy(object->data, content.data, object->size);
    object->checksum = xxh64(object->data, object->size, 0);
    return NNHAL_OK;
}

/* From an offset on. */
nnhal_status do_read(Command *command) {
    Object *object = read_accessible(command);
    const uint64_t offset = read_word(&command->arguments), size = read_word(&command->arguments);
    command->arguments.malformed |=
        object && (offset > object->size || size > object->size - offset);
    TRY(command_check(command));
    object->checksum = xxh64(object->data, object->size, 0);
    write_bytes(&command->results, object->data + offset, size);
    return NNHAL_OK;
}

static bool is_guard(const Object *block, const char *bytes, size_t size) {
    return !size || ((uint8_t)bytes[0] == block->guard && !memcmp(bytes, bytes + 1, size - 1));
}

static int finding_on(const Object *block) {
    if (!is_guard(block, block->data - BEFORE, BEFORE))
        return WRITTEN_BEFORE;
    if (!is_guard(block, block->data + block->size, block->gap))
        return WRITTEN_PAST;
    return xxh64(block->data, block->size, 0) == block->checksum ? INTACT : CHANGED;
}

/* For each block, what has happened to it since the host last wrote or read it. */
nnhal_status do_inspect(Command *command) {
    for (uint32_t count = read_count(&command->arguments); count; count--) {
        const Object *block = read_object(command, BLOCK);
        TRY(command_check(command));
        write_word(&command->results, finding_on(block));
    }
    return command_check(command);
}

/* Sets the block that a run polls. */
nnhal_status do_signal(Command *command) {
    Object *block = read_object(command, BLOCK);
    const int32_t value = (int32_t)read_word(&command->arguments);
    command->arguments.malformed |= block && (block->size != sizeof value || block->gap % 4);
    TRY(command_check(command));
    if (value == NNHAL_SIGNAL_CANCEL && !block->cancelled_ns)
        block->cancelled_ns = os_now();
    *(volatile int32_t *)block->data = value;
    block->checksum = xxh64(&value, sizeof value, 0);
    return NNHAL_OK;
}

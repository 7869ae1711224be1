/* References keep the driver's rules for lifetimes, in whatever order the host releases. */
#include "agent.h"

enum { MOST_OBJECTS = 1 << 22 };

typedef struct Allocation {
    struct Allocation *next;
    max_align_t data[];
} Allocation;

/* By number. They need the lock. */
static Object **objects;
static size_t capacity;

void *command_allocate(Command *command, size_t count, size_t size) {
    Allocation *block =
        count < SIZE_MAX / 2 / size ? calloc(1, sizeof *block + count * size) : NULL;
    command->out_of_memory |= !block;
    if (!block)
        return NULL;
    block->next = command->allocations;
    command->allocations = block;
    return block->data;
}

nnhal_status command_check(Command *command) {
    if (command->out_of_memory)
        return nnhal_fail(&command->error, NNHAL_OUT_OF_MEMORY, -1, "the agent is out of memory");
    if (command->arguments.malformed)
        return nnhal_fail(&command->error, NNHAL_FAILED, -1, "the agent got a malformed command");
    return NNHAL_OK;
}

void command_end(Command *command) {
    release_links(command->held);
    for (Allocation *block; (block = command->allocations); free(block))
        command->allocations = block->next;
    free(command->results.data);
}

static void release_handle(Object *object) {
    if (object->kind == CONTEXT) {
        driver->release_context(object->handle);
    } else if (object->kind == PARTITION) {
        pthread_mutex_lock(&object->context->lock);
        driver->release_partition(object->handle);
        pthread_mutex_unlock(&object->context->lock);
    } else if (object->kind == MEMORY) {
        driver->release_memory(object->handle);
    } else if (object->kind == SHARED_FILE) {
        file_free(object);
    } else {
        driver->release_fence(object->handle);
    }
}

static void release(Object *object) {
    if (!object || --object->references)
        return;
    if (object->made)
        release_handle(object);
    if (object->region)
        block_free(object);
    release_links(object->needed);
    pthread_mutex_destroy(&object->lock);
    free(object);
}

bool link_object(Link **list, Object *object) {
    for (const Link *link = *list; link; link = link->next)
        if (link->object == object)
            return true;
    Link *link = malloc(sizeof *link);
    if (!link)
        return false;
    object->references++;
    *link = (Link){*list, object};
    *list = link;
    return true;
}

void release_links(Link *list) {
    for (Link *link; (link = list); free(link)) {
        list = link->next;
        release(link->object);
    }
}

static Object *hold(Command *command, uint64_t number, unsigned kinds) {
    os_lock();
    Object *object = number < capacity ? objects[number] : NULL;
    const bool fits = object && object->kind & kinds;
    const bool held = fits && link_object(&command->held, object);
    os_unlock();
    command->arguments.malformed |= !fits;
    command->out_of_memory |= fits && !held;
    return held ? object : NULL;
}

Object *read_object(Command *command, unsigned kinds) {
    return hold(command, read_word(&command->arguments), kinds);
}

Object *read_optional(Command *command, unsigned kinds) {
    const uint64_t number = read_word(&command->arguments);
    return number ? hold(command, number, kinds) : NULL;
}

Object *object_new(Command *command, Kind kind) {
    Object *object = calloc(1, sizeof *object);
    if (!object || !link_object(&command->held, object)) {
        command->out_of_memory = true;
        free(object);
        return NULL;
    }
    object->kind = kind;
    pthread_mutex_init(&object->lock, NULL);
    return object;
}

static void grow(size_t count) {
    Object **grown = realloc(objects, count * sizeof *objects);
    if (!grown)
        return;
    memset(grown + capacity, 0, (count - capacity) * sizeof *objects);
    objects = grown;
    capacity = count;
}

nnhal_status object_publish(Command *command, Object *object, uint64_t number) {
    os_lock();
    if (number >= capacity && number < MOST_OBJECTS)
        grow(2 * number + 1024);
    const bool vacant = number && number < capacity && !objects[number];
    if (vacant) {
        objects[number] = object;
        object->references++;
    }
    os_unlock();
    command->arguments.malformed |= !vacant;
    return command_check(command);
}

static void withdraw(uint64_t number) {
    os_lock();
    Object *object = number < capacity ? objects[number] : NULL;
    if (object)
        objects[number] = NULL;
    os_unlock();
    release(object);
}

/* A number whose object was never made is no error. */
nnhal_status do_release(Command *command) {
    for (uint32_t count = read_count(&command->arguments); count; count--)
        withdraw(read_word(&command->arguments));
    return command_check(command);
}

void release_everything(void) {
    for (size_t number = 0; number < capacity; number++)
        withdraw(number);
    free(objects);
    objects = NULL;
    capacity = 0;
}

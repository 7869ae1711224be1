/* Preloaded, it counts the allocations of every thread during a call of a driver's execute. */
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);

static atomic_long made;
long allocations;

static void *count(void *memory) {
    made++;
    return memory;
}

void *malloc(size_t size) { return count(__libc_malloc(size)); }
void *calloc(size_t items, size_t size) { return count(__libc_calloc(items, size)); }
void *realloc(void *old, size_t size) { return count(__libc_realloc(old, size)); }
void *aligned_alloc(size_t unit, size_t size) { return count(__libc_memalign(unit, size)); }

int posix_memalign(void **result, size_t unit, size_t size) {
    return (*result = aligned_alloc(unit, size)) ? 0 : 12;
}

void *mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) {
    return count((void *)syscall(SYS_mmap, start, size, protection, flags, file, offset));
}

typedef int Execute(void *partition, void *execution, void *error);

int counted(Execute *execute, void *partition, void *execution, void *error) {
    const long before = made;
    const int status = execute(partition, execution, error);
    allocations = made - before;
    return status;
}

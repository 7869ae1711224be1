/* The card's pages. They get a file only when they are first shared, as descriptors are few. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "simulator.h"

static _Atomic uint64_t used;

static uint64_t capacity(void) {
    const char *megabytes = getenv("NNHAL_SAMPLE_MEMORY_MB");
    return (megabytes && *megabytes ? strtoull(megabytes, NULL, 10) : 4096) << 20;
}

static uint64_t lead_of(const hw_block *block) { return block->offset % (uint64_t)getpagesize(); }

/* Takes over `wanted.file`. */
static hw_block *map(hw_block wanted) {
    hw_block *block = malloc(sizeof *block);
    const uint64_t lead = lead_of(&wanted);
    unsigned char *pages = block ? mmap(NULL, lead + wanted.size, PROT_READ | PROT_WRITE,
                                        wanted.imported ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS,
                                        wanted.file, (off_t)(wanted.offset - lead))
                                 : MAP_FAILED;
    if (pages == MAP_FAILED) {
        const int cause = errno;
        if (wanted.imported)
            close(wanted.file);
        free(block);
        errno = cause;
        return NULL;
    }
    *block = wanted;
    block->bytes = pages + lead;
    return block;
}

hw_block *hw_allocate_pages(uint64_t size) {
    const uint64_t most = capacity();
    errno = hw_present() ? ENOMEM : ENXIO;
    if (errno == ENXIO || size > most)
        return NULL;
    hw_block *block = (used += size) <= most ? map((hw_block){.size = size, .file = -1}) : NULL;
    if (!block)
        used -= size;
    return block;
}

hw_block *hw_import_pages(int file, uint64_t offset, uint64_t size) {
    struct stat facts;
    errno = hw_present() ? EINVAL : ENXIO;
    if (errno == ENXIO || fstat(file, &facts) || offset % HW_BURST ||
        offset > (uint64_t)facts.st_size || size > (uint64_t)facts.st_size - offset ||
        (file = fcntl(file, F_DUPFD_CLOEXEC, 0)) < 0)
        return NULL;
    return map((hw_block){.size = size, .offset = offset, .file = file, .imported = true});
}

int hw_export_pages(hw_block *block, uint64_t *offset) {
    *offset = block->offset;
    FILE *stream = block->file < 0 ? tmpfile() : NULL;
    if (!stream)
        return block->file;
    const bool written =
        fwrite(block->bytes, 1, block->size, stream) == block->size && !fflush(stream);
    const int file = written ? fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0) : -1;
    fclose(stream);
    if (file >= 0 && mmap(block->bytes, block->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                          file, 0) == MAP_FAILED) {
        close(file);
        return -1;
    }
    return block->file = file;
}

void hw_free_pages(hw_block *block) {
    munmap(block->bytes - lead_of(block), lead_of(block) + block->size);
    if (block->file >= 0)
        close(block->file);
    used -= block->imported ? 0 : block->size;
    free(block);
}

uint64_t hw_size(const hw_block *block) { return block->size; }

void *hw_address(const hw_block *block) { return block->bytes; }

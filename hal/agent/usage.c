/* What the process holds, for the check of leaks. What the system cannot tell is left out. */
#include <dirent.h>
#include <unistd.h>
#if defined(__GLIBC__) || defined(__BIONIC__)
#include <malloc.h>
#endif

#include "agent.h"

static void report(Command *command, const char *what, uint64_t amount) {
    write_text(&command->results, what);
    write_word(&command->results, amount);
}

static void count_entries(Command *command, const char *what, const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    uint64_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    report(command, what, count);
}

nnhal_status do_usage(Command *command) {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
    const struct mallinfo2 heap = mallinfo2();
    report(command, "bytes of heap", heap.hblkhd + heap.uordblks);
#elif defined(__GLIBC__) || defined(__BIONIC__)
    const struct mallinfo heap = mallinfo();
    report(command, "bytes of heap", (size_t)heap.hblkhd + (size_t)heap.uordblks);
#endif
    FILE *file = fopen("/proc/self/statm", "r");
    unsigned long long pages;
    if (file && fscanf(file, "%llu", &pages) == 1)
        report(command, "bytes of address space", pages * (uint64_t)sysconf(_SC_PAGESIZE));
    if (file)
        fclose(file);
    count_entries(command, "open files", "/proc/self/fd");
    count_entries(command, "threads", "/proc/self/task");
    return NNHAL_OK;
}

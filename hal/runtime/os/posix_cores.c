/* How many cores this process may use. It allocates nothing, so it cannot fail for want of memory.
 */
#define _GNU_SOURCE
#include "os/posix_cores.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/files.h"

enum { LINE_SIZE = 4096 };

typedef struct Search {
    const char *root;
    char groups[2][LINE_SIZE]; /* the process's, in the versions 1 and 2 of cgroups; or empty */
    long long numbers[2];      /* a quota, and its period */
    int number_count;
    uint32_t cores;
} Search;

/* Leaves out the lines that are too long, as those of overlays are. */
static void read_lines(const char *folder, const char *name, void (*visit)(Search *, char *line),
                       Search *search) {
    char line[LINE_SIZE], block[1024];
    const bool fits = snprintf(line, sizeof line, "%s/%s", folder, name) < LINE_SIZE;
    const int file = fits ? open(line, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    size_t length = 0;
    for (ssize_t count; (count = read(file, block, sizeof block)) > 0 || (count && errno == EINTR);)
        for (ssize_t i = 0; i < count; i++) {
            if (length < sizeof line)
                line[length] = block[i] == '\n' ? '\0' : block[i];
            if (block[i] == '\n' && length < sizeof line)
                visit(search, line);
            length = block[i] == '\n' ? 0 : length + 1;
        }
    close(file);
}

static bool lists_cpu(char *list) {
    while (list)
        if (!strcmp(strsep(&list, ","), "cpu"))
            return true;
    return false;
}

static void note_group(Search *search, char *line) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line)
        return;
    const bool unified = !*controllers;
    /* A group outside the process's namespace begins with "/..". */
    const bool outside = !strncmp(line, "/..", 3) && (!line[3] || line[3] == '/');
    if (!outside && (unified || lists_cpu(controllers)))
        strcpy(search->groups[unified], line);
}

/* No limit is written "max", or -1 in the first version. */
static void note_numbers(Search *search, char *line) {
    while (line && search->number_count < 2)
        search->numbers[search->number_count++] = strtoll(strsep(&line, " "), NULL, 10);
}

static void apply_quota(Search *search, const char *folder, bool unified) {
    search->number_count = 0;
    read_lines(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", note_numbers, search);
    if (!unified)
        read_lines(folder, "cpu.cfs_period_us", note_numbers, search);
    const long long quota = search->numbers[0], period = search->numbers[1];
    if (search->number_count == 2 && quota > 0 && period > 0 &&
        (quota - 1) / period < search->cores)
        search->cores = (uint32_t)((quota - 1) / period + 1);
}

/* mountinfo writes a space as \040. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from;)
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to++ = (char)((from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7));
            from += 4;
        } else {
            *to++ = *from++;
        }
    *to = '\0';
    return path;
}

static void visit_mount(Search *search, char *line) {
    char *rest = strstr(line, " - "), *fields[5];
    if (!rest)
        return;
    *rest = '\0';
    rest += 3;
    for (int i = 0; i < 5; i++)
        fields[i] = strsep(&line, " ");
    const char *type = strsep(&rest, " ");
    strsep(&rest, " ");
    const bool unified = !strcmp(type, "cgroup2");
    if (!fields[4] || !(unified || (!strcmp(type, "cgroup") && lists_cpu(rest))))
        return;
    /* A container mounts only its own part of the hierarchy. */
    const char *part = unescape(fields[3]), *group = search->groups[unified];
    const size_t shared = strcmp(part, "/") ? strlen(part) : 0;
    if (!*group || strncmp(group, part, shared) || (group[shared] && group[shared] != '/'))
        return;
    char folder[LINE_SIZE];
    const char *top = unescape(fields[4]);
    if (snprintf(folder, sizeof folder, "%s%s%s", search->root, top, group + shared) >= LINE_SIZE)
        return;
    char *levels = folder + strlen(search->root) + strlen(top);
    apply_quota(search, folder, unified);
    for (char *slash; (slash = strrchr(levels, '/'));) {
        *slash = '\0';
        apply_quota(search, folder, unified);
    }
}

uint32_t os_core_quota(const char *root) {
    Search search = {.root = root, .cores = UINT32_MAX};
    read_lines(root, "proc/self/cgroup", note_group, &search);
    read_lines(root, "proc/self/mountinfo", visit_mount, &search);
    return search.cores;
}

static long allowed_cores(void) {
#ifdef __linux__
    /* The call fails if the kernel's mask is larger, and one set has only 1,024 bits. */
    cpu_set_t mask[8];
    if (!sched_getaffinity(0, sizeof mask, mask))
        return CPU_COUNT_S(sizeof mask, mask);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

uint32_t os_usable_cores(void) {
    const long allowed = allowed_cores();
    const uint32_t count = allowed > 0 ? (uint32_t)allowed : 1, quota = os_core_quota("");
    return count < quota ? count : quota;
}

#include <unistd.h>

#include "os/files.h"

uint32_t os_usable_cores(void) {
    const long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (uint32_t)count : 1;
}

/* What posix_snapshots.c and posix_leases.c share, and what Python's binding needs beside files.h.
 *
 * A mapping of a file shows whatever is written over it, and raises SIGBUS past a new end, with
 * MAP_PRIVATE too. So what is mapped is a copy that has no name, or the file under a lease. */
#pragma once

#include "os/files.h"

/* As os_snapshot, but the copy of a large file is a temporary file, whose pages need not stay in
 * memory. A checksum must tell if the file was changed during the copy. */
Snapshot *os_snapshot_of_descriptor(int file, bool may_lease);
/* Gives back the memory under a part of a mapped one. Reading brings it back. */
void os_snapshot_drop_pages(const Snapshot *snapshot, const void *data, uint64_t size);

/* A read-only mapping of a copy, with zeros past the file's end; or NULL. */
void *map_private_copy(int file, size_t size);

/* Maps the file under a lease, and then owns the descriptor, which nobody may share; or NULL. */
Snapshot *lease_take(int file);
/* False for a snapshot that is not from lease_take. */
bool lease_release(Snapshot *snapshot);

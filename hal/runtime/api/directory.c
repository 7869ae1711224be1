/* Finds the programs in a `.nnhal` file, by the directory at its end. */
#include "api/api.h"

nnhal_status refuse_damaged(const nnhal_model *model, const char *flaw) {
    return refuse(NNHAL_INVALID_GRAPH, "cannot load %s: %s", model->name, flaw);
}

const void *verified_entry(nnhal_model *model, uint32_t index) {
    const DirectoryEntry *entry = &model->entries[index];
    const char *data = model->tensors + entry->offset;
    if (!model->verified[index] && xxh64(data, entry->size, 0) != entry->checksum)
        return NULL;
    model->verified[index] = true;
    return data;
}

static nnhal_status read_programs(nnhal_model *model, const uint32_t *references, uint32_t count) {
    /* One for each device, and a few more. */
    enum { MOST_PROGRAMS = MOST_DEVICES + 2 };
    if (!(model->alternatives = model_allocate(model, MOST_PROGRAMS, sizeof(Alternative))))
        return refuse_memory();
    for (uint64_t at = 0; at < count;) {
        if (model->alternative_count == MOST_PROGRAMS)
            return refuse_damaged(model, "it has too many programs");
        Alternative *alternative = &model->alternatives[model->alternative_count++];
        *alternative = (Alternative){.model = model, .entries = references + at};
        const Header *header = verified_entry(model, references[at]);
        const uint64_t size = model->entries[references[at]].size;
        if (!header)
            return refuse_damaged(model, "a program does not match its checksum");
        /* Its tables are trusted from here on, also after model_check_snapshots has failed. */
        if (model->mapped) {
            void *copy = model_allocate(model, size, 1);
            if (!copy)
                return refuse_memory();
            header = memcpy(copy, header, size);
        }
        if (size >= sizeof *header && !((uintptr_t)header % 8) && header->version > PROGRAM_VERSION)
            return refuse(NNHAL_UNSUPPORTED,
                          "%s has a program of version %u, and this nnhal runs version %d. Upgrade "
                          "nnhal.",
                          model->name, header->version, PROGRAM_VERSION);
        const char *flaw = program_read(&alternative->program, header, size);
        if (flaw)
            return refuse_damaged(model, flaw);
        if ((at += 1 + (uint64_t)header->constant_count) > count ||
            count_of(&alternative->program, TABLE_EXPORTS) > header->constant_count)
            return refuse_damaged(model, "a program lacks its constants");
    }
    return count ? NNHAL_OK : refuse_damaged(model, "its directory is empty");
}

static bool lists_a_program(const char *header, uint64_t length) {
    static const char key[] = "\"nnhal.directory\":{";
    for (uint64_t at = 0; at + sizeof key <= length; at++)
        if (!memcmp(header + at, key, sizeof key - 1))
            return true;
    return false;
}

nnhal_status read_directory(nnhal_model *model, const void *data, uint64_t size) {
    static const char signature[] = "{\"__metadata__\":{\"nnhal.format\":";
    const char *bytes = data;
    uint64_t length;
    if (size < sizeof length + sizeof signature ||
        memcmp(bytes + sizeof length, signature, sizeof signature - 1))
        return refuse_damaged(model, "it is not a .nnhal file. `nnhal convert MODEL --device cpu` "
                                     "makes one from another format");
    memcpy(&length, bytes, sizeof length);
    if (length > size - sizeof length)
        return refuse_damaged(model, "it is truncated");
    model->tensors = bytes + sizeof length + length;
    uint64_t room = size - sizeof length - length;
    DirectoryTrailer trailer = {0};
    if (room >= sizeof trailer)
        memcpy(&trailer, model->tensors + (room -= sizeof trailer), sizeof trailer);
    if (memcmp(trailer.magic, "nnhaldir", sizeof trailer.magic))
        return lists_a_program(bytes + sizeof length, length)
                   ? refuse_damaged(model, "it is truncated or damaged")
                   : refuse(
                         NNHAL_UNSUPPORTED,
                         "%s holds a model, but no program. Write it with `compiled.save`, or with "
                         "`nnhal convert MODEL --device cpu`.",
                         model->name);
    const uint64_t listed = trailer.entry_count * (uint64_t)sizeof(DirectoryEntry) +
                            (trailer.reference_count + (uint64_t)1) / 2 * 8;
    if (listed > room || (uintptr_t)(model->tensors + (room -= listed)) % 8 ||
        xxh64(model->tensors + room, listed, 0) != trailer.checksum)
        return refuse_damaged(model, "its directory is damaged");
    model->digest = trailer.checksum;
    model->entries = (const DirectoryEntry *)(model->tensors + room);
    model->entry_count = trailer.entry_count;
    const uint32_t *references = (const uint32_t *)(model->entries + trailer.entry_count);
    /* Entries that overlap could ask for any amount of checking. */
    uint64_t unclaimed = room;
    for (uint32_t i = 0; i < trailer.entry_count; i++) {
        const DirectoryEntry *entry = &model->entries[i];
        if (entry->size > unclaimed || entry->offset > room - entry->size)
            return refuse_damaged(model, "its directory is malformed");
        unclaimed -= entry->size;
    }
    for (uint32_t i = 0; i < trailer.reference_count; i++)
        if (references[i] >= trailer.entry_count)
            return refuse_damaged(model, "its directory is malformed");
    if (!(model->verified = model_allocate(model, trailer.entry_count, sizeof *model->verified)))
        return refuse_memory();
    return read_programs(model, references, trailer.reference_count);
}

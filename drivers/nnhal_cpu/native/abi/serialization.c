/* Exported partitions and tuning choices. Planning is quick, so a partition's export holds only its
 * tuning choices, and its packed weights in the order in which planning asks for them. Import plans
 * again with those choices, and hands the weights out in that order. The host guards the weights'
 * bytes; all else is checked here. */
#include <stdlib.h>

#include "abi/entries.h"
#include "base/digest.h"

typedef struct Header {
    uint64_t checksum; /* of the rest of the header, and the records and choices after it */
    uint64_t build, graph, size, count, choice_count;
} Header;

typedef struct Record {
    uint64_t format; /* relative to the library, which may be loaded anywhere */
    uint64_t offset, bytes;
} Record;

#define LIBRARY ((uintptr_t)export_partition)

static uint64_t build_digest(const Context *context) {
    return digest_word(digest_word(digest_text(0, DRIVER_BUILD), context->isa),
                       context->bf16 != NULL);
}

static uint64_t table_bytes(const Header *header) {
    return sizeof *header + header->count * sizeof(Record) + header->choice_count * sizeof(Choice);
}

static uint64_t checksum(const Header *header) {
    return digest_bytes(0, &header->build, table_bytes(header) - sizeof header->checksum);
}

/* `seen` is a hash table with room to spare, of earlier indices plus one. */
static int64_t first_use(const Partition *partition, int64_t index, int64_t *seen, int64_t room) {
    const void *data = partition->weights[index].data;
    int64_t slot = (digest_word(0, (uintptr_t)data) >> 16) % room;
    while (seen[slot] && partition->weights[seen[slot] - 1].data != data)
        slot = (slot + 1) % room;
    if (!seen[slot])
        seen[slot] = index + 1;
    return seen[slot] - 1;
}

nnhal_status export_partition(const Partition *partition, void *data, uint64_t capacity,
                              uint64_t *size, nnhal_error *error) {
    const int64_t count = partition->weight_count;
    const Header start = {.build = build_digest(partition->context),
                          .graph = partition->digest,
                          .count = count,
                          .choice_count = partition->choices.count};
    const int64_t table = round_up(table_bytes(&start), CACHE_LINE);
    const int64_t room = 2 * count + 1;
    Header *header = calloc(1, table + room * sizeof(int64_t));
    if (!header)
        return out_of_memory(error, "an export");
    *header = start;
    header->size = table;
    Record *records = (Record *)(header + 1);
    if (header->choice_count)
        memcpy(records + count, partition->choices.entries, header->choice_count * sizeof(Choice));
    int64_t *seen = (int64_t *)((char *)header + table);
    for (int64_t i = 0; i < count; i++) {
        const WeightKey *key = &partition->weights[i].key;
        const int64_t first = first_use(partition, i, seen, room);
        records[i] = (Record){key->format - LIBRARY,
                              first < i ? records[first].offset : header->size, key->bytes};
        header->size += first < i ? 0 : round_up(key->bytes, CACHE_LINE);
    }
    header->checksum = checksum(header);
    *size = header->size;
    if (data && capacity >= *size) {
        memcpy(data, header, table);
        for (int64_t i = 0; i < count; i++) {
            char *to = (char *)data + records[i].offset;
            memcpy(to, partition->weights[i].data, records[i].bytes);
            memset(to + records[i].bytes, 0, -records[i].bytes % CACHE_LINE);
        }
    }
    free(header);
    return NNHAL_OK;
}

static bool is_intact(const Header *header, uint64_t size) {
    if (!header || (uintptr_t)header % CACHE_LINE || size < sizeof *header ||
        header->size != size || header->count > size / sizeof(Record) ||
        header->choice_count > size / sizeof(Choice) || table_bytes(header) > size ||
        header->checksum != checksum(header))
        return false;
    const Record *records = (const Record *)(header + 1);
    for (uint64_t i = table_bytes(header); i % CACHE_LINE; i++)
        if (i == size || ((const char *)header)[i])
            return false;
    for (uint64_t i = 0; i < header->count; i++)
        if (records[i].offset % CACHE_LINE || records[i].offset > size ||
            records[i].bytes > size - records[i].offset)
            return false;
    return true;
}

static nnhal_status unfit(nnhal_error *error, const char *reason) {
    return fail(error, NNHAL_UNFIT, "the exported partition %s", reason);
}

nnhal_status import_partition(Context *context, const nnhal_graph *source, const void *data,
                              uint64_t size, Partition **result, nnhal_error *error) {
    const Header *header = data;
    if (!is_intact(header, size))
        return unfit(error, "is damaged");
    if (header->build != build_digest(context))
        return unfit(error, "is from another build or instruction set");
    const Record *records = (const Record *)(header + 1);
    const int64_t count = header->count;
    WeightEntry *entries = calloc(count + 1, sizeof *entries);
    if (!entries)
        return out_of_memory(error, "an import");
    for (int64_t i = 0; i < count; i++)
        entries[i] =
            (WeightEntry){{.format = records[i].format + LIBRARY, .bytes = records[i].bytes},
                          (char *)data + records[i].offset};
    Weights *weights = &context->weights;
    Partition *partition = NULL;
    weights->imported = entries;
    context->imported_choices =
        (Choices){.entries = (Choice *)(records + count), .count = header->choice_count};
    nnhal_status status = prepare(context, source, &partition, error);
    weights->imported = NULL;
    context->imported_choices = (Choices){0};
    free(entries);
    if (status == NNHAL_OUT_OF_MEMORY ||
        (partition && (partition->digest != header->graph || partition->weight_count != count)))
        status = unfit(error, "is for another graph, or other tuning choices");
    if (status == NNHAL_OK && !weights_adopt(weights, partition->weights, count))
        status = out_of_memory(error, "an import");
    if (status == NNHAL_OK)
        *result = partition;
    else
        release_partition(partition);
    return status;
}

/* Choices end with a digest of themselves, and of what their timings depended on. */
static uint64_t tuning_checksum(const Context *context, const void *choices, uint64_t size) {
    return digest_bytes(digest_word(build_digest(context), context->threads), choices, size);
}

nnhal_status export_tuning(const Context *context, void *data, uint64_t capacity, uint64_t *size,
                           nnhal_error *error) {
    const uint64_t bytes = context->choices.count * sizeof(Choice);
    const uint64_t sum = tuning_checksum(context, context->choices.entries, bytes);
    (void)error;
    *size = bytes ? bytes + sizeof sum : 0;
    if (data && bytes && capacity >= *size) {
        memcpy(data, context->choices.entries, bytes);
        memcpy((char *)data + bytes, &sum, sizeof sum);
    }
    return NNHAL_OK;
}

void import_tuning(Context *context, const void *data, uint64_t size) {
    uint64_t sum;
    if (!data || size % sizeof(Choice) != sizeof sum)
        return;
    size -= sizeof sum;
    memcpy(&sum, (const char *)data + size, sizeof sum);
    if (sum != tuning_checksum(context, data, size))
        return;
    for (uint64_t at = 0; at < size; at += sizeof(Choice)) {
        Choice choice;
        memcpy(&choice, (const char *)data + at, sizeof choice);
        choices_add(&context->choices, choice);
    }
}

/* NumPy's .npy files: a magic string, a version, a Python dictionary as text, then the elements. */
#include <inttypes.h>
#include <string.h>

#include "array.h"

static const char magic[] = "\x93NUMPY";
static const char damaged[] = "its .npy header is damaged", cut_short[] = "it is cut short";
enum { MAGIC_SIZE = sizeof magic - 1, HEADER_ALIGNMENT = 64 };

typedef struct Cursor {
    const char *at, *end;
} Cursor;

typedef struct Storage {
    bool swapped, fortran_order;
} Storage;

static char native_order(void) {
    const uint16_t one = 1;
    return *(const uint8_t *)&one ? '<' : '>';
}

/* NumPy saves bfloat16 as two bytes of no type. */
static char stored_kind(nnhal_dtype dtype) {
    return dtype == NNHAL_BFLOAT16 ? 'V' : element_types[dtype].kind;
}

static void skip_spaces(Cursor *text) {
    while (text->at < text->end && *text->at && strchr(" \t\r\n", *text->at))
        text->at++;
}

static bool take(Cursor *text, const char *word) {
    skip_spaces(text);
    const size_t length = strlen(word);
    const bool found = (size_t)(text->end - text->at) >= length && !memcmp(text->at, word, length);
    text->at += found ? length : 0;
    return found;
}

static bool take_string(Cursor *text, Cursor *string) {
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const char *close = memchr(text->at, text->at[-1], (size_t)(text->end - text->at));
    if (!close)
        return false;
    *string = (Cursor){text->at, close};
    text->at = close + 1;
    return true;
}

static bool is(Cursor string, const char *word) {
    return take(&string, word) && string.at == string.end;
}

static bool take_number(Cursor *text, int64_t *number) {
    skip_spaces(text);
    const char *start = text->at;
    for (*number = 0; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++) {
        if (*number > (INT64_MAX - 9) / 10)
            return false;
        *number = *number * 10 + (*text->at - '0');
    }
    return text->at > start;
}

static const char *parse_type(Cursor *text, Array *array, Storage *storage) {
    static const char other[] = "it holds no bools, integers or floats of up to 64 bits, but "
                                "text, objects, records, dates, complex numbers or the like";
    Cursor type;
    if (take(text, "["))
        return other;
    if (!take_string(text, &type))
        return damaged;
    if (take(&type, "<") || take(&type, ">") || take(&type, "|") || take(&type, "="))
        storage->swapped = type.at[-1] == (native_order() == '<' ? '>' : '<');
    for (array->dtype = NNHAL_BOOL; array->dtype <= NNHAL_BFLOAT16; array->dtype++) {
        const ElementType *known = &element_types[array->dtype];
        if (is(type, (const char[]){stored_kind(array->dtype), (char)('0' + known->size), '\0'}))
            return NULL;
    }
    return other;
}

static const char *parse_order(Cursor *text, Array *array, Storage *storage) {
    (void)array;
    return (storage->fortran_order = take(text, "True")) || take(text, "False") ? NULL : damaged;
}

static const char *parse_shape(Cursor *text, Array *array, Storage *storage) {
    (void)storage;
    if (!take(text, "("))
        return damaged;
    for (bool more = true; !take(text, ")"); more = take(text, ",")) {
        if (!more || array->rank == ARRAY_MAX_RANK ||
            !take_number(text, &array->shape[array->rank++]))
            return damaged;
        take(text, "L"); /* from Python 2 */
    }
    return NULL;
}

static const struct {
    const char *key;
    const char *(*parse)(Cursor *text, Array *array, Storage *storage);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static const char *parse_header(Cursor text, Array *array, Storage *storage) {
    unsigned seen = 0;
    if (!take(&text, "{"))
        return damaged;
    for (bool more = true; !take(&text, "}"); more = take(&text, ",")) {
        Cursor key;
        if (!more || !take_string(&text, &key) || !take(&text, ":"))
            return damaged;
        unsigned field = 0;
        while (field < FIELD_COUNT && !is(key, fields[field].key))
            field++;
        if (field == FIELD_COUNT || seen & 1u << field)
            return damaged;
        seen |= 1u << field;
        const char *flaw = fields[field].parse(&text, array, storage);
        if (flaw)
            return flaw;
    }
    skip_spaces(&text);
    return seen == (1u << FIELD_COUNT) - 1 && text.at == text.end ? NULL : damaged;
}

/* Where an element lies in a file whose first axis varies fastest. */
static size_t fortran_position(const Array *array, size_t index) {
    size_t position = 0;
    for (uint32_t axis = array->rank; axis-- > 0; index /= (size_t)array->shape[axis])
        position = position * (size_t)array->shape[axis] + index % (size_t)array->shape[axis];
    return position;
}

static void copy_elements(Array *array, const uint8_t *stored, Storage storage) {
    const size_t size = element_types[array->dtype].size;
    uint8_t *to = array->data;
    for (size_t index = 0; index < array->size / size; index++, to += size) {
        const uint8_t *from =
            stored + size * (storage.fortran_order ? fortran_position(array, index) : index);
        for (size_t byte = 0; byte < size; byte++)
            to[byte] = from[storage.swapped ? size - 1 - byte : byte];
        if (array->dtype == NNHAL_BOOL)
            *to = *to != 0;
    }
}

const char *npy_parse(const void *content, size_t size, Array *array) {
    const uint8_t *bytes = content;
    *array = (Array){0};
    if (size >= 2 && !memcmp(bytes, "PK", 2))
        return "it is a .npz file; save each array as a .npy file, with numpy.save";
    if (size < MAGIC_SIZE || memcmp(bytes, magic, MAGIC_SIZE))
        return size ? "it is not a .npy file" : "it is empty";
    if (size < MAGIC_SIZE + 6)
        return cut_short;
    const uint8_t major = bytes[MAGIC_SIZE], minor = bytes[MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor)
        return "its .npy version is not 1.0, 2.0 or 3.0";
    const size_t start = MAGIC_SIZE + 2 + (major == 1 ? 2 : 4);
    size_t length = 0;
    for (size_t at = start; at-- > MAGIC_SIZE + 2;)
        length = length << 8 | bytes[at];
    if (length > size - start)
        return cut_short;
    const char *header = (const char *)bytes + start, *flaw;
    Storage storage = {0};
    if ((flaw = parse_header((Cursor){header, header + length}, array, &storage)) ||
        (flaw = array_measure(array)))
        return flaw;
    /* NumPy too ignores what follows the array. */
    if (array->size > size - start - length)
        return cut_short;
    if (!(flaw = array_allocate(array)))
        copy_elements(array, bytes + start + length, storage);
    return flaw;
}

bool npy_write(FILE *file, const Array *array) {
    const ElementType *type = &element_types[array->dtype];
    char header[2 * HEADER_ALIGNMENT + ARRAY_MAX_RANK * sizeof "9223372036854775807, "];
    int length =
        sprintf(header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                type->size == 1 ? '|' : native_order(), stored_kind(array->dtype), type->size);
    for (uint32_t axis = 0; axis < array->rank; axis++)
        length += sprintf(header + length, "%" PRId64 ", ", array->shape[axis]);
    length += sprintf(header + length, ")}");
    while ((MAGIC_SIZE + 4 + length + 1) % HEADER_ALIGNMENT)
        header[length++] = ' ';
    header[length++] = '\n';
    const uint8_t version_and_length[] = {1, 0, (uint8_t)length, (uint8_t)(length >> 8)};
    return fwrite(magic, MAGIC_SIZE, 1, file) && fwrite(version_and_length, 4, 1, file) &&
           fwrite(header, (size_t)length, 1, file) &&
           (!array->size || fwrite(array->data, array->size, 1, file));
}

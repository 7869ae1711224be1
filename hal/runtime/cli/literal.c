/* Numbers and nested lists of them, as JSON writes them. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"

static const char not_json[] = "it is not a number or nested lists of numbers";
static const char ragged[] = "its lists have different lengths";
static const char misfit[] = "a number does not fit that type, by its range or its fraction";

typedef struct Parser {
    const char *at;
    Array *array;
    size_t count;
    bool has_rank;
} Parser;

static bool take(Parser *parser, const char *word) {
    parser->at += strspn(parser->at, " \t\r\n");
    const bool found = !strncmp(parser->at, word, strlen(word));
    parser->at += found ? strlen(word) : 0;
    return found;
}

static const char *put_float(Parser *parser, double value) {
    Array *array = parser->array;
    store_float(array, parser->count, value);
    return isinf(load_float(array->dtype, array->data, parser->count++)) && !isinf(value) ? misfit
                                                                                          : NULL;
}

static const char *put_integer(Parser *parser, bool negative, uint64_t magnitude) {
    const ElementType *type = &element_types[parser->array->dtype];
    const uint64_t most =
        type->kind == 'b' ? 1 : UINT64_MAX >> (64 - 8 * type->size + (type->kind == 'i'));
    if (magnitude > (!negative ? most : type->kind == 'i' ? most + 1 : 0))
        return misfit;
    store_integer(parser->array, parser->count++, negative ? 0 - magnitude : magnitude);
    return NULL;
}

static const char *put(Parser *parser, double value) {
    if (element_types[parser->array->dtype].kind == 'f')
        return put_float(parser, value);
    return fabs(value) < 0x1p64 && (double)(uint64_t)fabs(value) == fabs(value)
               ? put_integer(parser, value < 0, (uint64_t)fabs(value))
               : misfit;
}

static const char *parse_number(Parser *parser) {
    static const struct {
        const char *word;
        double value;
    } words[] = {{"true", 1},
                 {"false", 0},
                 {"\"nan\"", NAN},
                 {"NaN", NAN},
                 {"\"inf\"", INFINITY},
                 {"\"-inf\"", -INFINITY},
                 {"Infinity", INFINITY},
                 {"-Infinity", -INFINITY}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (take(parser, words[i].word))
            return put(parser, words[i].value);
    const char *start = parser->at, *digits = start + (*start == '-');
    char *end;
    const double value = strtod(start, &end);
    if (*digits < '0' || *digits > '9' || end != start + strspn(start, "0123456789+-.eE"))
        return not_json;
    parser->at = end;
    if (element_types[parser->array->dtype].kind == 'f' ||
        end != digits + strspn(digits, "0123456789"))
        return isinf(value) ? misfit : put(parser, value);
    /* A double would round those above 2^53. */
    errno = 0;
    const uint64_t magnitude = strtoull(digits, NULL, 10);
    return errno ? misfit : put_integer(parser, *start == '-', magnitude);
}

/* Whether the innermost lists met so far have this depth too. */
static bool ends_at(Parser *parser, uint32_t depth) {
    if (!parser->has_rank)
        parser->array->rank = depth;
    parser->has_rank = true;
    return parser->array->rank == depth;
}

static const char *parse_item(Parser *parser, uint32_t depth) {
    if (!take(parser, "[")) {
        const char *flaw = parse_number(parser);
        return flaw ? flaw : ends_at(parser, depth) ? NULL : ragged;
    }
    if (depth == ARRAY_MAX_RANK)
        return "its lists are nested too deeply";
    int64_t length = 0, *known = &parser->array->shape[depth];
    for (; !take(parser, "]"); length++) {
        const char *flaw = !length || take(parser, ",") ? parse_item(parser, depth + 1) : not_json;
        if (flaw)
            return flaw;
    }
    if ((!length && !ends_at(parser, depth + 1)) || (*known >= 0 && *known != length))
        return ragged;
    *known = length;
    return NULL;
}

const char *literal_parse(const char *text, nnhal_dtype dtype, Array *array) {
    /* No text has more numbers than characters. */
    *array = (Array){.dtype = dtype, .rank = 1, .shape = {(int64_t)strlen(text)}};
    const char *flaw = array_allocate(array);
    if (flaw)
        return flaw;
    memset(array->shape, -1, sizeof array->shape);
    Parser parser = {.at = text, .array = array};
    if (!(flaw = parse_item(&parser, 0)) && take(&parser, "") && *parser.at)
        flaw = not_json;
    array->size = parser.count * element_types[dtype].size;
    if (flaw) {
        free(array->data);
        array->data = NULL;
    }
    return flaw;
}

#include "api/json.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A double has at most 17 digits that matter, and some programs print a few more. */
enum { END = -1, MOST_DIGITS = 64, REAL_SIZE = 32 };

typedef struct Reader {
    const uint8_t *at, *end;
    int width; /* of a code unit, in bytes */
    bool big_endian;
    Json *nodes; /* the free ones */
    char *text;  /* likewise */
} Reader;

static const char escapes[] = "\"\\bfnrt/", escaped[] = "\"\\\b\f\n\r\t/";

static int peek(const Reader *reader) {
    if (reader->end - reader->at < reader->width)
        return END;
    const uint8_t *at = reader->at;
    return reader->width == 1 ? *at : at[reader->big_endian] | at[!reader->big_endian] << 8;
}

static int take(Reader *reader) {
    const int unit = peek(reader);
    reader->at += unit == END ? 0 : reader->width;
    return unit;
}

static bool skip(Reader *reader, int unit) { return peek(reader) == unit && take(reader) != END; }

static void skip_space(Reader *reader) {
    while (skip(reader, ' ') || skip(reader, '\n') || skip(reader, '\r') || skip(reader, '\t'))
        continue;
}

static bool skip_mark(Reader *reader, int mark) {
    skip_space(reader);
    return skip(reader, mark);
}

/* The index of an ASCII character in `set`, or END. */
static int index_in(const char *set, int unit) {
    const char *found = unit > 0 && unit < 0x80 ? strchr(set, unit) : NULL;
    return found ? (int)(found - set) : END;
}

/* Strings */

static int take_utf8(Reader *reader) {
    static const int least[] = {0, 0x80, 0x800, 0x10000};
    int point = take(reader);
    if (point < 0x80)
        return point;
    if (point < 0xc0 || point >= 0xf8)
        return END;
    const int more = 1 + (point >= 0xe0) + (point >= 0xf0);
    point &= 0x3f >> more;
    for (int i = 0; i < more; i++) {
        const int unit = take(reader);
        if ((unit & 0xc0) != 0x80)
            return END;
        point = point << 6 | (unit & 0x3f);
    }
    return point < least[more] || point > 0x10ffff ? END : point;
}

static void put_utf8(Reader *reader, int point) {
    static const int leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *reader->text++ = (char)(leads[more] | point >> 6 * more);
    while (more--)
        *reader->text++ = (char)(0x80 | (point >> 6 * more & 0x3f));
}

/* A code point, or half of a surrogate pair. */
static int take_character(Reader *reader) {
    if (!skip(reader, '\\'))
        return peek(reader) < ' ' ? END : reader->width == 1 ? take_utf8(reader) : take(reader);
    if (!skip(reader, 'u')) {
        const int index = index_in(escapes, take(reader));
        return index == END ? END : escaped[index];
    }
    int point = 0;
    for (int i = 0; i < 4; i++) {
        const int index = index_in("0123456789abcdefABCDEF", take(reader));
        if (index == END)
            return END;
        point = point << 4 | (index < 16 ? index : index - 6);
    }
    return point;
}

static JsonText end_text(Reader *reader, const char *start) {
    *reader->text = '\0';
    return (JsonText){start, reader->text++ - start};
}

/* After its opening quote. */
static bool read_string(Reader *reader, JsonText *text) {
    const char *start = reader->text;
    while (!skip(reader, '"')) {
        int point = take_character(reader);
        if (point == END)
            return false;
        Reader ahead = *reader;
        const int low = point >= 0xd800 && point < 0xdc00 ? take_character(&ahead) : END;
        if (low >= 0xdc00 && low < 0xe000) {
            point = 0x10000 + ((point - 0xd800) << 10 | (low - 0xdc00));
            *reader = ahead;
        }
        put_utf8(reader, point);
    }
    *text = end_text(reader, start);
    return true;
}

/* Numbers */

/* Its digits times a power of ten. With no decimal point, no locale has a say. */
typedef struct Decimal {
    char digits[MOST_DIGITS + 1];
    int count, exponent;
} Decimal;

static double value_of(const Decimal *decimal) {
    char text[MOST_DIGITS + 16];
    snprintf(text, sizeof text, "%.*se%d", decimal->count, decimal->digits, decimal->exponent);
    return strtod(text, NULL);
}

/* How many there were; 0 if too many. */
static int take_digits(Reader *reader, Decimal *decimal) {
    const int before = decimal->count;
    while (peek(reader) >= '0' && peek(reader) <= '9') {
        if (decimal->count == MOST_DIGITS)
            return 0;
        decimal->digits[decimal->count++] = (char)take(reader);
    }
    return decimal->count - before;
}

static Decimal rounded(double value, int count) {
    char text[REAL_SIZE + 16];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *mark = strrchr(text, 'e');
    Decimal decimal = {{text[0]}, count, atoi(mark + 1) - (count - 1)};
    memcpy(decimal.digits + 1, mark - (count - 1), count - 1);
    return decimal;
}

/* The fewest digits that give a finite `value`. At a power of two they need not be the nearest. */
static Decimal shortest(double value) {
    for (int count = 1;; count++) {
        Decimal decimal = rounded(value, count);
        if (count == 17 || value_of(&decimal) == value)
            return decimal;
        if (decimal.digits[count - 1]++ != '9' && value_of(&decimal) == value)
            return decimal;
    }
}

/* As Python's repr. */
static void put_real(Reader *reader, double value) {
    static const char zeros[] = "0000000000000000";
    const Decimal decimal = shortest(value);
    const char *digits = decimal.digits;
    const int count = decimal.count, whole = count + decimal.exponent;
    char *to = reader->text;
    if (whole > 16 || whole < -3)
        to += sprintf(to, "%c%s%se%+03d", *digits, count > 1 ? "." : "", digits + 1, whole - 1);
    else if (whole <= 0)
        to += sprintf(to, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= count)
        to += sprintf(to, "%s%.*s.0", digits, whole - count, zeros);
    else
        to += sprintf(to, "%.*s.%s", whole, digits, digits + whole);
    reader->text = to;
}

static bool read_number(Reader *reader, Json *value) {
    const bool negative = skip(reader, '-');
    Decimal decimal = {0}, power = {0};
    if (!take_digits(reader, &decimal) || (decimal.count > 1 && decimal.digits[0] == '0'))
        return false;
    if (skip(reader, '.') && !(decimal.exponent = -take_digits(reader, &decimal)))
        return false;
    value->kind = decimal.exponent ? JSON_REAL : JSON_INTEGER;
    if (skip(reader, 'e') || skip(reader, 'E')) {
        const int sign = skip(reader, '-') ? -1 : (skip(reader, '+'), 1);
        if (!take_digits(reader, &power) || power.count > 6)
            return false;
        decimal.exponent += sign * atoi(power.digits);
        value->kind = JSON_REAL;
    }
    const double magnitude = value_of(&decimal);
    if (magnitude > DBL_MAX)
        return false;
    value->number = negative ? -magnitude : magnitude;
    const char *start = reader->text;
    if (negative && (magnitude > 0 || value->kind == JSON_REAL))
        *reader->text++ = '-';
    if (value->kind == JSON_REAL)
        put_real(reader, magnitude);
    else
        reader->text += sprintf(reader->text, "%s", decimal.digits);
    value->text = end_text(reader, start);
    return true;
}

/* Values */

static bool read_literal(Reader *reader, Json *value, const char *word) {
    *value = (Json){.kind = JSON_LITERAL, .text = {word, strlen(word)}, .number = *word == 't'};
    while (*word && skip(reader, *word))
        word++;
    return !*word;
}

static int compare(JsonText a, JsonText b) {
    const int order = memcmp(a.bytes, b.bytes, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static Json *read_value(Reader *reader, int depth);

static bool read_items(Reader *reader, Json *array, int depth) {
    Json **link = &array->first;
    do {
        if (!(*link = read_value(reader, depth)))
            return false;
        link = &(*link)->next;
        array->count++;
    } while (skip_mark(reader, ','));
    return skip(reader, ']');
}

static bool read_members(Reader *reader, Json *object, int depth) {
    do {
        JsonText key;
        if (object->count++ == JSON_MOST_MEMBERS || !skip_mark(reader, '"') ||
            !read_string(reader, &key) || !skip_mark(reader, ':'))
            return false;
        Json *member = read_value(reader, depth), **link = &object->first;
        while (*link && compare((*link)->key, key) < 0)
            link = &(*link)->next;
        if (!member || (*link && !compare((*link)->key, key)))
            return false;
        member->key = key;
        member->next = *link;
        *link = member;
    } while (skip_mark(reader, ','));
    return skip(reader, '}');
}

static Json *read_value(Reader *reader, int depth) {
    if (depth == JSON_MOST_DEPTH)
        return NULL;
    Json *value = reader->nodes++;
    value->text.bytes = "";
    bool read;
    if (skip_mark(reader, '{')) {
        value->kind = JSON_OBJECT;
        read = skip_mark(reader, '}') || read_members(reader, value, depth + 1);
    } else if (skip(reader, '[')) {
        value->kind = JSON_ARRAY;
        read = skip_mark(reader, ']') || read_items(reader, value, depth + 1);
    } else if (skip(reader, '"')) {
        value->kind = JSON_STRING;
        read = read_string(reader, &value->text);
    } else {
        static const char *const words[] = {"true", "false", "null"};
        const int word = index_in("tfn", peek(reader));
        read = word == END ? read_number(reader, value) : read_literal(reader, value, words[word]);
    }
    return read ? value : NULL;
}

/* All but the outermost follow one of these marks. */
static size_t most_values(const uint8_t *data, size_t size) {
    size_t count = 1;
    for (size_t i = 0; i < size; i++)
        count += data[i] == ',' || data[i] == '[' || data[i] == '{';
    return count;
}

size_t json_room(const void *data, size_t size) {
    /* Two bytes of UTF-16 can take three in UTF-8, and a real number can grow. */
    return most_values(data, size) * (sizeof(Json) + REAL_SIZE) + size + size / 2;
}

Json *json_read(const void *data, size_t size, void *room) {
    const uint8_t *bytes = data;
    Json *nodes = room;
    Reader reader = {bytes, bytes + size, 1,
                     false, nodes,        (char *)(nodes + most_values(data, size))};
    /* The first character is ASCII, or the byte order mark. */
    if (size >= 2 && (!bytes[0] || !bytes[1] || bytes[0] >= 0xfe)) {
        reader.width = 2;
        reader.big_endian = !bytes[0] || bytes[0] == 0xfe;
        skip(&reader, 0xfeff);
    } else if (size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3)) {
        reader.at += 3;
    }
    Json *value = read_value(&reader, 0);
    skip_space(&reader);
    return reader.at == reader.end ? value : NULL;
}

bool json_equals(JsonText text, const char *other) {
    return !compare(text, (JsonText){other, strlen(other)});
}

Json *json_member(const Json *object, const char *key) {
    Json *member = object && object->kind == JSON_OBJECT ? object->first : NULL;
    while (member && !json_equals(member->key, key))
        member = member->next;
    return member;
}

Json *json_remove(Json *object, const char *key) {
    Json *member = json_member(object, key);
    if (!member)
        return NULL;
    Json **link = &object->first;
    while (*link != member)
        link = &(*link)->next;
    *link = member->next;
    object->count--;
    return member;
}

/* The canonical text */

static void hash_string(JsonText text, Sha256 *hash) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    Reader reader = {.at = bytes, .end = bytes + text.length, .width = 1};
    sha256_add_text(hash, "\"");
    for (int point; (point = take_utf8(&reader)) != END;) {
        char piece[24] = {(char)point};
        const int index = point == '/' ? END : index_in(escaped, point);
        if (index != END)
            sprintf(piece, "\\%c", escapes[index]);
        else if (point > 0xffff)
            sprintf(piece, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10), 0xdc00 + (point & 0x3ff));
        else if (point < ' ' || point > '~')
            sprintf(piece, "\\u%04x", point);
        sha256_add_text(hash, piece);
    }
    sha256_add_text(hash, "\"");
}

void json_hash(const Json *value, Sha256 *hash) {
    const bool object = value->kind == JSON_OBJECT;
    if (value->kind == JSON_STRING) {
        hash_string(value->text, hash);
    } else if (object || value->kind == JSON_ARRAY) {
        sha256_add_text(hash, object ? "{" : "[");
        for (const Json *item = value->first; item; item = item->next) {
            if (object) {
                hash_string(item->key, hash);
                sha256_add_text(hash, ": ");
            }
            json_hash(item, hash);
            sha256_add_text(hash, item->next ? ", " : "");
        }
        sha256_add_text(hash, object ? "}" : "]");
    } else {
        sha256_add_text(hash, value->text.bytes);
    }
}

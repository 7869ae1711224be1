/* Shapes for the inputs that are not given. A port's type spells each of its symbolic sizes, such
 * as "batch" or "2*n + past". */
#include "cli.h"

typedef struct Span {
    const char *start;
    size_t length;
} Span;

typedef struct Known {
    const List *chosen;
    const Inputs *inputs;
} Known;

static bool same(Span a, Span b) {
    return a.length == b.length && !memcmp(a.start, b.start, a.length);
}

/* Takes what comes before the first of `ends` that is outside brackets, and that end. */
static Span take_until(Span *text, const char *ends) {
    size_t length = 0;
    for (int depth = 0; length < text->length && (depth || !strchr(ends, text->start[length]));
         length++)
        depth += (text->start[length] == '(') - (text->start[length] == ')');
    Span taken = {text->start, length};
    length += length < text->length;
    *text = (Span){text->start + length, text->length - length};
    for (; taken.length && *taken.start == ' '; taken.length--)
        taken.start++;
    while (taken.length && taken.start[taken.length - 1] == ' ')
        taken.length--;
    return taken;
}

static Span spelling_of(const nnhal_port *port, uint32_t axis) {
    Span text = {port->type, strlen(port->type)};
    take_until(&text, "[");
    text.length -= text.length > 0;
    while (axis--)
        take_until(&text, ",");
    return take_until(&text, ",");
}

static Span symbol_of(const char *flag) { return (Span){flag, strcspn(flag, "=")}; }

/* What a flag or a given input says of a size, and else its sample, or -1. */
static int64_t look_up(Known known, Span size, bool *decided) {
    for (size_t i = known.chosen->count; i-- > 0;)
        if (same(size, symbol_of(known.chosen->items[i]))) {
            *decided = true;
            return (int64_t)whole_number("size", known.chosen->items[i] + size.length + 1, 0,
                                         INT32_MAX);
        }
    int64_t sample = -1;
    for (const Input *input = known.inputs->items;
         input < known.inputs->items + known.inputs->count; input++)
        for (uint32_t axis = 0; axis < input->port.rank; axis++) {
            if (input->port.shape[axis] >= 0 || !same(size, spelling_of(&input->port, axis)))
                continue;
            if (input->array.data && axis < input->array.rank) {
                *decided = true;
                return input->array.shape[axis];
            }
            sample = input->port.sample_shape[axis];
        }
    return sample;
}

/* A sum of products, or -1 if a factor is unknown. Doubles cannot overflow. */
static double evaluate(Known known, Span text, bool *decided) {
    double sum = 0;
    bool unknown = false;
    for (double sign = 1; text.length; sign = text.start[-1] == '-' ? -1 : 1) {
        Span term = take_until(&text, "+-");
        double product = term.length ? sign : 0;
        while (term.length) {
            const Span factor = take_until(&term, "*");
            const double value = strspn(factor.start, "0123456789") == factor.length
                                     ? (double)strtoull(factor.start, NULL, 10)
                                     : (double)look_up(known, factor, decided);
            unknown |= value < 0;
            product *= value;
        }
        sum += product;
    }
    return unknown ? -1 : sum;
}

static int64_t choose_size(Known known, const nnhal_port *port, uint32_t axis) {
    const Span size = spelling_of(port, axis);
    bool decided = false;
    const int64_t whole = look_up(known, size, &decided);
    if (decided)
        return whole;
    const double value = evaluate(known, size, &decided);
    if (decided && !(value >= 0 && value < 0x1p53))
        fail("cannot make input '%s', %s, for these sizes; give it with --input", port->name,
             port->type);
    return decided ? (int64_t)value : port->sample_shape[axis];
}

static bool has_symbol(const Inputs *inputs, Span symbol) {
    for (const Input *input = inputs->items; input < inputs->items + inputs->count; input++)
        for (uint32_t axis = 0; axis < input->port.rank; axis++)
            for (Span text = spelling_of(&input->port, axis);
                 input->port.shape[axis] < 0 && text.length;)
                if (same(symbol, text) || same(symbol, take_until(&text, "+-*")))
                    return true;
    return false;
}

void choose_shapes(const Command *command, Inputs *inputs) {
    for (size_t i = 0; i < command->sizes.count; i++) {
        const char *flag = command->sizes.items[i];
        if (strchr(flag, '=') && has_symbol(inputs, symbol_of(flag)))
            continue;
        char types[512] = "";
        for (size_t j = 0, n = 0; j < inputs->count; j++, n = strlen(types))
            snprintf(types + n, sizeof types - n, "%s%s", j ? ", " : ": ",
                     inputs->items[j].port.type);
        fail("--size %s: expected SYMBOL=N, for one of the symbols in the inputs' shapes%s", flag,
             types);
    }
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        const nnhal_port *port = &input->port;
        if (input->array.data)
            continue;
        input->array = (Array){.dtype = port->dtype, .rank = port->rank};
        for (uint32_t axis = 0; axis < port->rank; axis++)
            input->array.shape[axis] =
                port->shape[axis] >= 0 ? port->shape[axis]
                                       : choose_size((Known){&command->sizes, inputs}, port, axis);
    }
}

/* The stored form of a program. docs/program.md explains it, and Python takes its layouts from
 * here.
 *
 * A program is a header and tables of fixed-size records, little-endian and aligned to 8 bytes.
 * Each partition's graph has the same form, within the program's table of graphs. Only a program
 * has steps, and only a graph has operations. A comment names the table that a field points into.
 */
#pragma once

#include <stdint.h>

enum { PROGRAM_VERSION = 1, PROGRAM_MAX_RANK = 32 };

/* Consecutive records of a table. */
typedef struct Span {
    uint32_t first, count;
} Span;

enum {
    TABLE_TEXT,          /* char: UTF-8 strings, each with a NUL at its end */
    TABLE_OPERANDS,      /* uint32_t: tensors */
    TABLE_SYMBOL_REFS,   /* uint32_t: symbols */
    TABLE_CONSTANT_REFS, /* uint32_t: the constants that come with the program */
    TABLE_REALS,         /* double */
    TABLE_SCALES,        /* float */
    TABLE_ZERO_POINTS,   /* int32_t, one for each scale */
    TABLE_TERMS,
    TABLE_DIMS,
    TABLE_SYMBOLS,
    TABLE_TENSORS,
    TABLE_PORTS,
    TABLE_ORIGINS,
    TABLE_CONSTRAINTS,
    TABLE_ATTRIBUTES,
    TABLE_OPERATIONS,
    TABLE_STATES,
    TABLE_SOLUTIONS,
    TABLE_DEVICES,
    TABLE_GRAPHS, /* uint64_t */
    TABLE_PARTITIONS,
    TABLE_STEPS,
    TABLE_EXPORTS,
    TABLE_EXPORT_SIZES, /* int64_t */
    TABLE_COUNT
};

typedef struct Header {
    char magic[8]; /* "nnhalprg" */
    uint32_t version;
    uint32_t constant_count;
    int64_t tensor_limit;     /* the most bytes that one tensor may have */
    Span inputs, outputs;     /* ports */
    Span notes;               /* text: JSON for the compiler, which the runtime never reads */
    Span tables[TABLE_COUNT]; /* `first` is in bytes from the start of this header */
} Header;

/* Sizes */

/* The first two push a value on a stack. The others replace their operands there. */
enum {
    TERM_NUMBER,
    TERM_SYMBOL,
    TERM_ADD,
    TERM_MULTIPLY,
    TERM_FLOOR_DIVIDE, /* 0 for a divisor of 0 */
    TERM_MIN,
    TERM_MAX,
    TERM_BROADCAST,
    TERM_IF_NEGATIVE,
    TERM_COUNT
};

typedef struct TermRecord {
    uint32_t kind;
    uint32_t reserved;
    int64_t value;
} TermRecord;

/* An expression in postfix order, or `value` if it has no terms. */
typedef struct DimRecord {
    int64_t value;
    Span terms;
} DimRecord;

typedef struct SymbolRecord {
    uint32_t name; /* text */
    uint32_t reserved;
    int64_t min, max;
    int64_t typical;
} SymbolRecord;

/* What shape inference could not decide: at least one of `zeros` must be 0. */
typedef struct ConstraintRecord {
    Span zeros;       /* dims */
    Span arguments;   /* dims: one for each byte 1 in the message */
    Span symbols;     /* symbol refs: those whose values the message lists */
    Span origins;     /* origins */
    uint32_t message; /* text */
} ConstraintRecord;

/* Gives `symbol` its value from an input's size, which is `factor * symbol + rest`. */
typedef struct SolutionRecord {
    uint32_t symbol;
    uint32_t input, axis;
    uint32_t factor, rest; /* dims */
} SolutionRecord;

/* Tensors and operations */

typedef struct TensorRecord {
    int32_t dtype;
    uint32_t constant; /* from 1, or 0 for a tensor that is computed */
    Span shape;        /* dims */
    Span scales;       /* scales and zero points, if it is quantized */
    int32_t quantized_axis;
    uint32_t quantized;
} TensorRecord;

typedef struct PortRecord {
    uint32_t tensor;
    uint32_t name, type; /* text */
    Span symbols;        /* symbol refs: those of its shape */
    Span bounds;         /* dims: in a program, its least, its greatest and a sample shape */
} PortRecord;

typedef struct StateRecord {
    uint32_t name;                   /* text */
    uint32_t initial, before, after; /* tensors */
} StateRecord;

/* An operator of the model, and the layer or node that it came from. */
typedef struct OriginRecord {
    uint32_t name, source; /* text */
} OriginRecord;

typedef struct AttributeRecord {
    uint32_t name; /* text */
    int32_t kind;  /* a nnhal_attribute_kind */
    Span items;    /* dims, reals or text, by the kind */
} AttributeRecord;

typedef struct OperationRecord {
    int32_t number;
    uint32_t version;
    uint32_t domain, name; /* text */
    Span inputs, outputs;  /* operands */
    Span attributes;
    Span origins;
    uint32_t typed_by; /* the input, or past those the output, by whose type certificates file it */
} OperationRecord;

/* Steps */

enum {
    DEVICE_FOR_HOST = 1, /* it does the host's own work: shapes, and casts for other devices */
    DEVICE_RELAXED = 2,  /* the precision that it was compiled with */
    DEVICE_NARROWED = 4, /* it gets float16 for float32, as only that precision allows */
    DEVICE_IN_PYTHON = 8,
    DEVICE_BY_DEFAULT = 16 /* an accelerator that nobody named: it needs a certificate or a trial */
};

typedef struct DeviceRecord {
    uint32_t name;     /* text */
    uint32_t settings; /* text: what its exported partitions depend on */
    uint32_t flags;
    Span options; /* attributes: those of a driver in C */
} DeviceRecord;

enum {
    PARTITION_FROM_SHAPES = 1, /* its results depend on its symbols alone, and are kept */
    PARTITION_CUSTOM = 2,      /* it has custom operators */
    PARTITION_NESTED = 4,      /* it lies in a branch or a loop */
    PARTITION_KERNELS = 8      /* a custom operator needs a kernel from its Python package */
};

typedef struct PartitionRecord {
    uint32_t device;
    uint32_t flags;
    Span graph;     /* graphs */
    Span symbols;   /* symbol refs: the program's, for each of the graph's */
    Span constants; /* constant refs: likewise */
    uint64_t work;  /* multiply-adds at typical sizes */
} PartitionRecord;

enum {
    /* Runs partition `operand` from `inputs` to `outputs`. `dims` has the positions of the inputs
     * that are states to which it only appends, so that it may write them in place. */
    STEP_PARTITION,
    STEP_KERNEL,      /* runs the runtime's kernel `operand`, with attributes in `dims` */
    STEP_WRITE_SIZES, /* puts `dims` in an int64 output */
    STEP_READ_SIZES,  /* gives `symbols` the elements of an input */
    STEP_SET_SIZES,   /* gives `symbols` the values of `dims`, one after another */
    STEP_REQUIRE,     /* fails unless all of `constraints` hold */
    STEP_CHECK,       /* fails with the text `operand` unless all of an input is true */
    STEP_MOVE,        /* makes `outputs` the tensors that `inputs` are, one after another */
    STEP_BRANCH,      /* goes to step `operand` if an input is false */
    STEP_JUMP,        /* goes to step `operand` */
    STEP_COUNT
};

/* The last three give their one symbol the number of rows that they found. */
enum {
    KERNEL_IOTA,
    KERNEL_NON_ZERO,
    KERNEL_NON_MAX_SUPPRESSION,
    KERNEL_UNIQUE,
    KERNEL_BIT_CAST,
    KERNEL_COUNT
};

typedef struct StepRecord {
    uint32_t kind;
    uint32_t operand;
    Span inputs, outputs; /* operands */
    Span released;        /* operands: the tensors that no later step reads */
    Span dims;
    Span symbols; /* symbol refs */
    Span constraints;
    Span origins;
} StepRecord;

/* A partition as its driver exported it, for these values of its symbols. */
typedef struct ExportRecord {
    uint32_t partition;
    uint32_t constant; /* from 0 */
    Span sizes;        /* export sizes */
} ExportRecord;

/* Files
 *
 * A file from `compiled.save` ends with a directory, so that C need not read its JSON: entries,
 * then references to them as uint32_t, padded to 8 bytes, then the trailer. The references list
 * each program, followed by its constants. Checksums are XXH64 with the seed 0. */

typedef struct DirectoryEntry {
    uint64_t offset; /* from the end of the JSON header */
    uint64_t size, checksum;
} DirectoryEntry;

typedef struct DirectoryTrailer {
    uint32_t entry_count, reference_count;
    uint64_t checksum; /* of the entries and the references */
    char magic[8];     /* "nnhaldir" */
} DirectoryTrailer;

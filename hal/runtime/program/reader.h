/* A program or a graph, read in place. */
#pragma once

#include <nnhal/aids.h>

#include "program/format.h"

/* Once program_read has passed, each index and span in these tables lies within its target. */
typedef struct Program {
    const Header *header;
    const char *text;
    const uint32_t *operands, *symbol_refs, *constant_refs;
    const double *reals;
    const float *scales;
    const int32_t *zero_points;
    const TermRecord *terms;
    const DimRecord *dims;
    const SymbolRecord *symbols;
    const TensorRecord *tensors;
    const PortRecord *ports;
    const OriginRecord *origins;
    const ConstraintRecord *constraints;
    const AttributeRecord *attributes;
    const OperationRecord *operations;
    const StateRecord *states;
    const SolutionRecord *solutions;
    const DeviceRecord *devices;
    const uint64_t *graphs;
    const PartitionRecord *partitions;
    const StepRecord *steps;
    const ExportRecord *exports;
    const int64_t *export_sizes;
} Program;

/* The data of a constant, as nnhal_tensor has it. */
typedef struct Constant {
    const void *data;
    uint64_t size, id, mapped;
} Constant;

static inline uint32_t count_of(const Program *program, int table) {
    return program->header->tables[table].count;
}

static inline const PortRecord *input_port(const Program *program, uint32_t index) {
    return &program->ports[program->header->inputs.first + index];
}

static inline const PortRecord *output_port(const Program *program, uint32_t index) {
    return &program->ports[program->header->outputs.first + index];
}

/* Trusts nothing in `data`, which must stay unchanged for as long as `program` is used. Gives NULL,
 * or what is wrong. */
const char *program_read(Program *program, const void *data, uint64_t size);

/* The graph of a partition of a program that has been read. */
Program graph_of(const Program *program, uint32_t partition);

/* Whether the inputs, outputs and states of the two agree in their numbers, types and ranks. */
bool same_signature(const Program *a, const Program *b);

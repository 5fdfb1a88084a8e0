/* A command is an op with its arguments. Passes need not know the op: every view in the arguments
 * is also listed as an operand, with whether the command reads it and whether it writes it. */
#pragma once

#include "core/ir/ops.h"

/* A custom kernel's sources and destination, and a workspace. */
#define MPSX_MAX_OPERANDS (MPSX_MAX_SOURCES + 2)

/* Commands never move, so pointers into them stay valid. Each ends with its own op's arguments:
 * the time to lower and run a long list follows its bytes. */
typedef struct {
    mpsx_op op;
    int32_t record; /* the number of the encode that it came from */
    /* The kernel that it came from, for messages. In a trace, that is the recorded one. */
    const mpsx_kernel *kernel;
    /* Bytes with any contents, for this command's launches alone; NULL if it needs none. */
    const mpsx_view *workspace;
    /* The operand that may hold an index out of range, and the length that it indexes; or NULL. */
    const mpsx_view *indices;
    int64_t indexed_length;

    /* Bit i is for operands[i]. Each operand that is written is a result, and there may be several.
     * A result that is only partly written counts as read too. A table's view covers only the first
     * entry of each block, but all of its entries are read. */
    uint32_t reads, writes;
    int32_t operand_count;
    mpsx_view **operands; /* `few_operands`, until there are more */
    mpsx_view *few_operands[4];

    union {
        mpsx_attention_command attention;
        mpsx_convolution_command convolution;
        mpsx_copy_command copy;
        mpsx_custom_command custom;
        mpsx_dequantize_command dequantize;
        mpsx_embedding_command embedding;
        mpsx_expression_command expression;
        mpsx_index_command index;
        mpsx_indexed_matmul_command indexed_matmul;
        mpsx_matmul_command matmul;
        mpsx_pad_command pad;
        mpsx_pooling_command pooling;
        mpsx_rope_command rope;
        mpsx_row_command row;
        mpsx_sample_command sample;
        mpsx_scan_command scan;
        mpsx_search_command search;
        mpsx_slice_command slice;
        mpsx_slice_gradient_command slice_gradient;
        mpsx_sort_command sort;
    };
} mpsx_command;

static inline bool mpsx_writes_operand(const mpsx_command *command, int32_t index) {
    return command->writes >> index & 1;
}

/* It may be empty. It, and all that it points to, outlives the work and the plan made from it. */
typedef struct {
    mpsx_command *const *commands;
    int64_t count;
    bool may_fault; /* some command has `indices` */
} mpsx_command_list;

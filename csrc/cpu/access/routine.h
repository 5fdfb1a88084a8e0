/* A routine: the instructions that evaluate any block with certain extents. */
#pragma once

#include "cpu/access/chain.h"
#include "cpu/access/tiling.h"

/* An instruction's operands are slots, each of which holds an address: those of the present block
 * in each view, then some spare room, then the registers. */
enum {
    MPSX_CPU_SPARE = MPSX_CPU_VIEWS,
    MPSX_CPU_FIRST_REGISTER,
    MPSX_CPU_SLOTS = MPSX_CPU_FIRST_REGISTER + MPSX_MAX_NODES,
};

typedef enum {
    MPSX_CPU_LOOP,
    MPSX_CPU_CHAIN,
    MPSX_CPU_MOVE,
    MPSX_CPU_CLEAR_TAIL,     /* from the block's count to its padded count */
    MPSX_CPU_SKIP_IF_LOADED, /* if the view's block is the one that it loaded last */
} mpsx_cpu_instruction_kind;

typedef struct {
    uint8_t kind, out, arguments[MPSX_MAX_ARITY];
    union {
        mpsx_cpu_loop *loop;
        const mpsx_cpu_move *move;
        int32_t size, skipped;
        struct {
            int32_t first, count;
        } links;
    };
} mpsx_cpu_instruction;

typedef struct {
    int64_t extents[MPSX_MAX_RANK], count, padded_count;
    /* For a reduction, the slots of its terms and of any factors, and how they lie there. */
    int32_t result, factors;
    mpsx_cpu_terms terms;
    int32_t length;
    mpsx_cpu_instruction instructions[2 * (MPSX_MAX_NODES + MPSX_CPU_VIEWS)];
    mpsx_cpu_move moves[MPSX_CPU_VIEWS];
    mpsx_cpu_link links[MPSX_CPU_MOST_LINKS];
} mpsx_cpu_routine;

/* The caller has set the extents. */
void mpsx_cpu_plan_routine(mpsx_cpu_routine *routine, const mpsx_cpu_tiling *tiling);

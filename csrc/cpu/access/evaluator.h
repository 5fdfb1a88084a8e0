/* Evaluates an expression over one block at a time, a node at a time, so no compiler is needed. */
#pragma once

#include "cpu/access/routine.h"

/* One thread's work on a tiling. */
typedef struct {
    const mpsx_cpu_tiling *tiling;
    char *slots[MPSX_CPU_SLOTS];
    const char *loaded[MPSX_CPU_VIEWS];
    /* The present block's place in the grid, and a bit for each axis on which it is cut short. */
    int64_t position[MPSX_MAX_RANK];
    uint32_t short_axes;
    const mpsx_cpu_routine *routine;
    /* For whole blocks, and for the latest that was not, each with the bits that it was made for.
     */
    uint32_t planned[2];
    mpsx_cpu_routine routines[2];
} mpsx_cpu_evaluator;

void mpsx_cpu_start_evaluator(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_tiling *tiling,
                              void *scratch);
/* Blocks are numbered in C order. */
void mpsx_cpu_go_to_block(mpsx_cpu_evaluator *evaluator, int64_t number);

/* Evaluates and stores the present block, and those after it. */
void mpsx_cpu_evaluate_blocks(mpsx_cpu_evaluator *evaluator, int64_t count);
/* The present block of a reduction. */
mpsx_cpu_terms mpsx_cpu_evaluate_terms(mpsx_cpu_evaluator *evaluator);

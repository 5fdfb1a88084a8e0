/* Turns views into the structs of gpu/kernels/common/arguments.h. A walk finds a position on
 * several axes from its number, and a sweep shares out rows of items among threads. */
#pragma once

#include "gpu/base/planner.h"

/* The least n for which 2^n is at least `value`. */
static inline int32_t mpsx_gpu_log2_up(int64_t value) {
    return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

/* The greatest power of two, up to 16, that divides everything that was or-ed into `bits`. */
static inline int32_t mpsx_gpu_alignment(int64_t bits) {
    return 1 << __builtin_ctzll((uint64_t)bits | 16);
}

Divisor mpsx_gpu_divisor(int64_t value);
/* An operand that starts `shift` elements after the view's first. */
Operand mpsx_gpu_operand_at(const mpsx_view *view, int64_t shift);

static inline Operand mpsx_gpu_operand(const mpsx_view *view) {
    return mpsx_gpu_operand_at(view, 0);
}

/* Whether the view is absent, or of that dtype in rows of whole and aligned runs of 8. */
bool mpsx_gpu_has_wide_rows(const mpsx_view *view, mpsx_dtype dtype);

/* With fewer elements, a launch takes longer than the general kernels' extra instructions. */
#define MPSX_GPU_FEWEST_HALVES (1 << 16)

Indices mpsx_gpu_indices(const mpsx_gpu_planner *planner, const mpsx_view *indices, int64_t lowest,
                         int64_t length);

typedef struct {
    int64_t length, strides[WALK_ARRAYS];
} mpsx_gpu_axis;

/* The fastest first. */
typedef struct {
    int32_t rank;
    mpsx_gpu_axis at[MPSX_MAX_RANK];
} mpsx_gpu_axes;

/* Drops axes of length 1, orders the rest by their strides in array `leader`, and merges those that
 * it can. Strides that are NULL are 0. */
mpsx_gpu_axes mpsx_gpu_axes_of(int32_t rank, const int64_t *shape,
                               const int64_t *const strides[WALK_ARRAYS], int32_t leader);
/* Removes an axis and returns it. An index past the last gives an axis of length 1. */
mpsx_gpu_axis mpsx_gpu_take_axis(mpsx_gpu_axes *axes, int32_t index);
int64_t mpsx_gpu_positions(const mpsx_gpu_axes *axes);
Walk mpsx_gpu_walk(const mpsx_gpu_axes *axes);

static inline const int64_t *mpsx_gpu_strides(const mpsx_view *view) {
    return view->memory ? view->strides : NULL;
}

Sweep mpsx_gpu_sweep(const mpsx_gpu_planner *planner, int64_t rows, int64_t items,
                     int64_t most_per_thread);
int64_t mpsx_gpu_sweep_groups(const Sweep *sweep);
/* A sweep along `columns`, in items of `item_columns`, and a walk over `axes`. */
Rows mpsx_gpu_rows(const mpsx_gpu_planner *planner, const mpsx_gpu_axes *axes,
                   mpsx_gpu_axis columns, int64_t item_columns, int64_t most_per_thread);

/* Whether a contiguous row is better moved as REALIGNED items than in these units. */
static inline bool mpsx_gpu_should_realign(int64_t unit, int64_t row_bytes) {
    return unit < 8 && row_bytes / 16 > REALIGNED_LANES / 2 * UNITS_PER_THREAD(16);
}

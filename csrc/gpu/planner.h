/* What the planners of the ops share. */
#ifndef MPSX_GPU_PLANNER_H
#define MPSX_GPU_PLANNER_H

#include "core/dtype.h"
#include "core/error.h"
#include "core/system.h"
#include "gpu/dispatch.h"
#include "gpu/kernel_list.h"
#include "gpu/kernels/arguments.h"

/* ---- Launches -------------------------------------------------------------------------------- */

typedef struct {
    const mpsx_gpu_target *target;
    int64_t command;
    bool emits; /* false while only the workspace is being measured */
    int64_t workspace_bytes;
} mpsx_gpu_planner;

/* `buffers` is in the kernel's order, with the destination first. */
mpsx_status mpsx_gpu_launch(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel, int64_t groups,
                            const void *arguments, size_t argument_bytes,
                            const mpsx_gpu_buffer *buffers, size_t buffer_count);

#define MPSX_GPU_LAUNCH(planner, kernel, groups, arguments, ...)                                   \
    mpsx_gpu_launch(planner, kernel, groups, &(arguments), sizeof(arguments),                      \
                    (mpsx_gpu_buffer[]){__VA_ARGS__},                                              \
                    MPSX_COUNT_OF(((mpsx_gpu_buffer[]){__VA_ARGS__})))

#define MPSX_GPU_FAULT_BUFFER ((mpsx_gpu_buffer){.binding = MPSX_GPU_FAULT})

/* For an absent view, the launch binds the destination again. */
static inline mpsx_gpu_buffer mpsx_gpu_bind(const mpsx_view *view) {
    return (mpsx_gpu_buffer){.binding = MPSX_GPU_MEMORY, .memory = view->memory};
}

mpsx_gpu_buffer mpsx_gpu_reserve(mpsx_gpu_planner *planner, int64_t bytes);

#define MPSX_GPU_MAX_SLICES 256

/* How many slices to cut each of `groups` threadgroups' work into, so that they fill the GPU, but
 * none has less than `least` of its `length`. */
int64_t mpsx_gpu_slices(const mpsx_gpu_planner *planner, int64_t groups, int64_t length,
                        int64_t least);

/* ---- Arguments ------------------------------------------------------------------------------- */

/* The least n for which 2^n is at least `value`. */
static inline int32_t mpsx_gpu_log2_up(int64_t value) {
    return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

/* The greatest power of two, up to 16, that divides everything that was or-ed into `bits`. */
static inline int32_t mpsx_gpu_alignment(int64_t bits) {
    return 1 << __builtin_ctzll((uint64_t)bits | 16);
}

Divisor mpsx_gpu_divisor(int64_t value);
/* Of the element `shift` after the view's first. */
Operand mpsx_gpu_operand_at(const mpsx_view *view, int64_t shift);

static inline Operand mpsx_gpu_operand(const mpsx_view *view) {
    return mpsx_gpu_operand_at(view, 0);
}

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
/* Removes an axis. Past the last, there are axes of length 1. */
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

/* Arguments to move rows of one dtype, in the widest units that they allow, or else of floats.
 * Array 0 is `out` and 1 the source. `axis_stride` is one more stride, which it counts in units. */
CopyArguments mpsx_gpu_move(const mpsx_gpu_planner *planner, const mpsx_view *source,
                            const mpsx_view *out, mpsx_gpu_axes axes, mpsx_gpu_axis columns,
                            int64_t *axis_stride);

/* ---- Ops ------------------------------------------------------------------------------------- */

mpsx_status mpsx_gpu_plan_copy(mpsx_gpu_planner *planner, const mpsx_copy_command *copy);
mpsx_status mpsx_gpu_plan_pad(mpsx_gpu_planner *planner, const mpsx_pad_command *pad);
mpsx_status mpsx_gpu_plan_matmul(mpsx_gpu_planner *planner, const mpsx_matmul_command *matmul);
mpsx_status mpsx_gpu_plan_quantized_matmul(mpsx_gpu_planner *planner,
                                           const mpsx_matmul_command *matmul);
mpsx_status mpsx_gpu_plan_dequantize(mpsx_gpu_planner *planner,
                                     const mpsx_dequantize_command *dequantize);
mpsx_status mpsx_gpu_plan_embedding(mpsx_gpu_planner *planner,
                                    const mpsx_embedding_command *embedding);
/* With `from_end`, negative indices are valid. */
mpsx_status mpsx_gpu_plan_gather(mpsx_gpu_planner *planner, const mpsx_index_command *gather,
                                 bool from_end);
mpsx_status mpsx_gpu_plan_gather_gradient(mpsx_gpu_planner *planner,
                                          const mpsx_index_command *gradient);
mpsx_status mpsx_gpu_plan_scatter(mpsx_gpu_planner *planner, const mpsx_index_command *scatter);
mpsx_status mpsx_gpu_plan_elementwise(mpsx_gpu_planner *planner,
                                      const mpsx_elementwise_command *elementwise);
mpsx_status mpsx_gpu_plan_rope(mpsx_gpu_planner *planner, const mpsx_rope_command *rope);
mpsx_status mpsx_gpu_plan_sum(mpsx_gpu_planner *planner, const mpsx_sum_command *sum);
mpsx_status mpsx_gpu_plan_row(mpsx_gpu_planner *planner, mpsx_op op, const mpsx_row_command *row);
mpsx_status mpsx_gpu_plan_attention(mpsx_gpu_planner *planner,
                                    const mpsx_attention_command *attention);

#endif

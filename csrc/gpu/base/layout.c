#include "gpu/base/layout.h"

#include <stdlib.h>

/* Threads take several items each only when there are this many for every multiprocessor. */
#define THREADS_PER_MULTIPROCESSOR 256
/* Short rows still get this many lanes, so that their accesses fill a cache sector. */
#define LEAST_LANES 8

Divisor mpsx_gpu_divisor(int64_t value) {
    if (value > INT32_MAX) {
        return (Divisor){.value = value, .shift = 31};
    }
    uint32_t shift = (uint32_t)mpsx_gpu_log2_up(value);
    uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)value;
    return (Divisor){value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
}

Operand mpsx_gpu_operand_at(const mpsx_view *view, int64_t shift) {
    if (!view->memory) {
        return (Operand){.dtype = ABSENT};
    }
    bool is_4bit = mpsx_is_4bit(view->dtype);
    int64_t offset = view->offset + (is_4bit ? shift >> 1 : shift * mpsx_item_size(view->dtype));
    return (Operand){
        .offset = offset,
        .dtype = view->dtype,
        .phase = ((uintptr_t)view->memory->address + (uintptr_t)offset) % 16,
        .nibble = is_4bit && (shift & 1),
    };
}

bool mpsx_gpu_has_wide_rows(const mpsx_view *view, mpsx_dtype dtype) {
    if (!view->memory) {
        return true;
    }
    int32_t last = view->rank - 1;
    int64_t strides = 0;
    for (int32_t axis = 0; axis < last; axis++) {
        strides |= view->shape[axis] > 1 ? view->strides[axis] : 0;
    }
    return view->dtype == dtype && view->shape[last] % 8 == 0 && view->strides[last] == 1 &&
           mpsx_gpu_alignment(strides * mpsx_item_size(dtype) | mpsx_gpu_operand(view).phase) == 16;
}

Indices mpsx_gpu_indices(const mpsx_gpu_planner *planner, const mpsx_view *indices, int64_t lowest,
                         int64_t length) {
    return (Indices){mpsx_gpu_operand(indices),
                     indices->shape[0],
                     indices->strides[0],
                     {lowest, length, planner->command}};
}

static bool continues(const mpsx_gpu_axis *inner, const mpsx_gpu_axis *outer) {
    for (int32_t i = 0; i < WALK_ARRAYS; i++) {
        if (outer->strides[i] != inner->strides[i] * inner->length) {
            return false;
        }
    }
    return true;
}

mpsx_gpu_axes mpsx_gpu_axes_of(int32_t rank, const int64_t *shape,
                               const int64_t *const strides[WALK_ARRAYS], int32_t leader) {
    mpsx_gpu_axes axes = {0};
    for (int32_t given = rank - 1; given >= 0; given--) {
        if (shape[given] == 1) {
            continue;
        }
        mpsx_gpu_axis axis = {.length = shape[given]};
        for (int32_t i = 0; i < WALK_ARRAYS; i++) {
            axis.strides[i] = strides[i] ? strides[i][given] : 0;
        }
        int32_t place = axes.rank++;
        for (; place > 0 && llabs(axes.at[place - 1].strides[leader]) > llabs(axis.strides[leader]);
             place--) {
            axes.at[place] = axes.at[place - 1];
        }
        axes.at[place] = axis;
    }
    for (int32_t i = axes.rank - 1; i > 0; i--) {
        if (continues(&axes.at[i - 1], &axes.at[i])) {
            axes.at[i - 1].length *= mpsx_gpu_take_axis(&axes, i).length;
        }
    }
    return axes;
}

mpsx_gpu_axis mpsx_gpu_take_axis(mpsx_gpu_axes *axes, int32_t index) {
    if (index >= axes->rank) {
        return (mpsx_gpu_axis){1, {1, 1, 1}};
    }
    mpsx_gpu_axis axis = axes->at[index];
    axes->rank--;
    for (int32_t i = index; i < axes->rank; i++) {
        axes->at[i] = axes->at[i + 1];
    }
    return axis;
}

int64_t mpsx_gpu_positions(const mpsx_gpu_axes *axes) {
    int64_t count = 1;
    for (int32_t i = 0; i < axes->rank; i++) {
        count *= axes->at[i].length;
    }
    return count;
}

Walk mpsx_gpu_walk(const mpsx_gpu_axes *axes) {
    Walk walk = {.rank = axes->rank};
    for (int32_t i = 0; i < axes->rank; i++) {
        walk.axes[i].length = mpsx_gpu_divisor(axes->at[i].length);
        memcpy(walk.axes[i].strides, axes->at[i].strides, sizeof walk.axes[i].strides);
    }
    return walk;
}

Sweep mpsx_gpu_sweep(const mpsx_gpu_planner *planner, int64_t rows, int64_t items,
                     int64_t most_per_thread) {
    int64_t threads = (int64_t)planner->target->multiprocessors * THREADS_PER_MULTIPROCESSOR;
    int64_t most = mpsx_max(1, mpsx_min(most_per_thread, rows * items / threads));
    uint32_t shift = 0;
    while (1 << shift < SIMD_LANES &&
           (most << shift < items || 2 << shift <= mpsx_min(items, LEAST_LANES))) {
        shift++;
    }
    int64_t segments = mpsx_divide_up(items, most << shift);
    return (Sweep){
        .rows = rows,
        .items = items,
        .segments = mpsx_gpu_divisor(segments),
        .lane_shift = shift,
        .items_per_thread = (uint32_t)mpsx_divide_up(items, segments << shift),
    };
}

int64_t mpsx_gpu_sweep_groups(const Sweep *sweep) {
    return mpsx_divide_up(sweep->rows * sweep->segments.value << sweep->lane_shift, GROUP_THREADS);
}

Rows mpsx_gpu_rows(const mpsx_gpu_planner *planner, const mpsx_gpu_axes *axes,
                   mpsx_gpu_axis columns, int64_t item_columns, int64_t most_per_thread) {
    int64_t items = mpsx_divide_up(columns.length, item_columns);
    return (Rows){
        .sweep = mpsx_gpu_sweep(planner, mpsx_gpu_positions(axes), items, most_per_thread),
        .columns = columns.length,
        .strides = {columns.strides[0], columns.strides[1], columns.strides[2]},
        .walk = mpsx_gpu_walk(axes),
    };
}

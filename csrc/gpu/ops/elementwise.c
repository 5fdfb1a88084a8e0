/* Plans elementwise expressions. */
#include <stdlib.h>

#include "gpu/base/expression.h"
#include "gpu/ops/ops.h"

/* A group covers this many items of that many rows, so it uses whole sectors of arrays that lie
 * either way. */
#define TILE_ITEMS 4
#define TILE_ROWS 64
#define LEAST_TILED_LENGTH 8
#define SINGLE_ELEMENTS_IN_FLIGHT 4
/* A vector of this length is worth a second launch for the elements after its last whole run. */
#define LEAST_SPLIT_LENGTH (1 << 20)

/* An axis along which some source is far denser than along the fastest, or 0. */
static int32_t transposed_axis(const mpsx_gpu_expression *launch) {
    for (int32_t view = 1; view < launch->view_count; view++) {
        for (int32_t axis = 1; axis < launch->rank; axis++) {
            if (llabs(launch->axes[axis].strides[view]) == 1 &&
                launch->axes[axis].length >= LEAST_TILED_LENGTH &&
                llabs(launch->axes[0].strides[view]) > launch->chosen.run) {
                return axis;
            }
        }
    }
    return 0;
}

/* Returns the axis of `part` positions, and leaves `axis` counting such parts. */
static mpsx_gpu_expression_axis split_axis(mpsx_gpu_expression_axis *axis, int64_t part,
                                           int32_t place) {
    axis->strides[place] = 1;
    mpsx_gpu_expression_axis inner = *axis;
    inner.length = mpsx_min(part, axis->length);
    axis->length = mpsx_divide_up(axis->length, inner.length);
    for (int32_t i = 0; i < PLACES; i++) {
        axis->strides[i] *= inner.length;
    }
    return inner;
}

static void tile(mpsx_gpu_expression *launch, int32_t across) {
    launch->chosen.is_tiled = true;
    launch->arguments.limits[0] = launch->axes[0].length;
    launch->arguments.limits[1] = launch->axes[across].length;
    int64_t items = launch->chosen.run > 1 ? TILE_ITEMS : 2 * TILE_ITEMS;
    mpsx_gpu_expression_axis columns = split_axis(&launch->axes[0], items, TILE_COLUMN);
    mpsx_gpu_expression_axis rows = split_axis(&launch->axes[across], TILE_ROWS, TILE_ROW);
    memmove(launch->axes + 2, launch->axes, (size_t)launch->rank * sizeof columns);
    launch->axes[0] = columns;
    launch->axes[1] = rows;
    launch->rank += 2;
}

static mpsx_status launch_items(mpsx_gpu_planner *planner, mpsx_gpu_expression *launch) {
    mpsx_gpu_specialize(launch);
    if (launch->chosen.is_large) {
        int32_t across = launch->rank + 2 <= MAX_AXES ? transposed_axis(launch) : 0;
        if (across > 0) {
            tile(launch, across);
        }
        launch->chosen.in_flight = mpsx_max(SINGLE_ELEMENTS_IN_FLIGHT / launch->chosen.run, 1);
    }
    mpsx_gpu_set_axes(launch);
    launch->chosen.has_small_offsets &= launch->arguments.results < INT32_MAX / 2;
    int64_t threads = mpsx_divide_up(launch->arguments.results, launch->chosen.in_flight);
    return mpsx_gpu_launch_expression(planner, KERNEL_ELEMENTWISE, mpsx_gpu_groups_for(threads),
                                      launch);
}

mpsx_status mpsx_gpu_plan_elementwise(mpsx_gpu_planner *planner,
                                      const mpsx_expression_command *expression) {
    if (!planner->emits) {
        return MPSX_OK;
    }
    mpsx_gpu_expression launch;
    mpsx_gpu_start_expression(&launch, expression);
    int64_t length = launch.axes[0].length, left = length % mpsx_gpu_longest_run(&launch);
    if (launch.rank > 1 || length < LEAST_SPLIT_LENGTH || left == 0) {
        return launch_items(planner, &launch);
    }
    mpsx_gpu_expression rest = launch;
    launch.axes[0].length -= left;
    rest.axes[0].length = left;
    for (int32_t view = 0; view < rest.view_count; view++) {
        Operand *operand = &rest.arguments.views[view];
        operand->offset +=
            (length - left) * rest.axes[0].strides[view] * mpsx_item_size(operand->dtype);
    }
    MPSX_TRY(launch_items(planner, &launch));
    return launch_items(planner, &rest);
}

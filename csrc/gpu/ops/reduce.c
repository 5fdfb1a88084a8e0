/* Plans reductions of expressions. */
#include "core/base/functions.h"
#include "gpu/base/expression.h"
#include "gpu/ops/ops.h"

#define ITEMS_IN_FLIGHT 4
#define GROUPS_PER_MULTIPROCESSOR 8

/* Neighbouring threads take neighbouring items: terms if those are the fastest, or else results. */
static void form_teams(mpsx_gpu_expression *launch, bool terms_are_fastest, int64_t wanted_groups) {
    ExpressionArguments *arguments = &launch->arguments;
    int32_t group_shift = mpsx_gpu_log2_up(GROUP_THREADS);
    /* A thread has many terms where the results alone fill the GPU. */
    int32_t needed =
        mpsx_gpu_log2_up(mpsx_divide_up(wanted_groups * GROUP_THREADS, arguments->results));
    int32_t useful = mpsx_gpu_log2_up(mpsx_divide_up(arguments->terms, launch->chosen.in_flight));
    int32_t lane_shift = mpsx_gpu_log2_up(SIMD_LANES);
    if (terms_are_fastest) {
        arguments->team_shift =
            mpsx_min(mpsx_min(useful, mpsx_max(needed, lane_shift)), group_shift);
        return;
    }
    int32_t room = group_shift - mpsx_min(mpsx_gpu_log2_up(arguments->results), lane_shift);
    arguments->team_shift = mpsx_min(mpsx_min(useful, needed), room);
    arguments->rank_shift = group_shift - arguments->team_shift;
}

/* Returns the number of groups for each slice. */
static int64_t share_out(const mpsx_gpu_planner *planner, mpsx_gpu_expression *launch,
                         bool may_slice) {
    ExpressionArguments *arguments = &launch->arguments;
    const mpsx_expression_command *expression = launch->expression;
    bool terms_are_fastest = launch->axes[0].strides[0] == 0;
    launch->chosen.in_flight = launch->chosen.is_large ? ITEMS_IN_FLIGHT : 1;
    launch->chosen.runs_across = launch->chosen.run > 1 && !terms_are_fastest;
    mpsx_gpu_set_axes(launch);
    arguments->reduction = expression->reduction;
    arguments->identity =
        (int64_t)mpsx_reduction_identity(expression->reduction, expression->out.dtype);

    int64_t wanted = (int64_t)planner->target->multiprocessors * GROUPS_PER_MULTIPROCESSOR;
    /* Smaller teams have less to join, which makes up for a GPU that is half full. */
    form_teams(launch, terms_are_fastest, wanted / 2);
    int64_t groups = mpsx_divide_up(arguments->results, GROUP_THREADS >> arguments->team_shift);
    int64_t pass = (int64_t)ITEMS_IN_FLIGHT << arguments->team_shift;
    int64_t slices =
        may_slice ? mpsx_max(mpsx_min(wanted / groups, arguments->terms / (4 * pass)), 1) : 1;
    arguments->slice_length = mpsx_round_up(mpsx_divide_up(arguments->terms, slices), pass);
    arguments->slices = mpsx_gpu_divisor(mpsx_divide_up(arguments->terms, arguments->slice_length));
    return groups;
}

/* Sends each slice's results to the workspace, as (slices, results), and makes `finish` read them.
 */
static void divert_results(mpsx_gpu_planner *planner, mpsx_gpu_expression *launch,
                           mpsx_gpu_expression *finish, mpsx_dtype dtype) {
    ExpressionArguments *arguments = &launch->arguments;
    int64_t size = launch->chosen.runs_across ? launch->chosen.run : 1;
    for (int32_t axis = 0; axis < arguments->rank; axis++) {
        arguments->axes[axis].strides[0] = size;
        size *= arguments->axes[axis].length.value;
    }
    arguments->slice_stride = size;
    arguments->steps[0] = 1;
    launch->chosen.accesses[0] = STRIDED;

    int32_t rank = 0;
    size = 1;
    for (int32_t axis = 0; axis < finish->rank; axis++) {
        mpsx_gpu_expression_axis kept = finish->axes[axis];
        if (kept.strides[0] != 0) {
            finish->axes[rank++] = (mpsx_gpu_expression_axis){kept.length, {kept.strides[0], size}};
            size *= kept.length;
        }
    }
    finish->axes[rank++] = (mpsx_gpu_expression_axis){arguments->slices.value, {0, size}};
    finish->rank = rank;
    finish->arguments.views[1] = arguments->views[0] = (Operand){.dtype = dtype};
    finish->buffers[1] = launch->buffers[0] =
        mpsx_gpu_reserve(planner, size * arguments->slices.value * mpsx_item_size(dtype));
}

mpsx_status mpsx_gpu_reduce(mpsx_gpu_planner *planner, const mpsx_expression_command *expression,
                            bool gives_places, bool seeks_least) {
    mpsx_gpu_expression launch, finish;
    mpsx_gpu_start_expression(&launch, expression);
    mpsx_gpu_specialize(&launch);
    int64_t groups = share_out(planner, &launch, launch.chosen.is_large);
    int64_t slices = launch.arguments.slices.value;
    launch.chosen.ranks_terms = gives_places;
    launch.chosen.seeks_least = seeks_least;
    if (slices == 1) {
        launch.chosen.gives_places = gives_places;
        return mpsx_gpu_launch_expression(planner, KERNEL_REDUCE, groups, &launch);
    }
    mpsx_dtype dtype = mpsx_is_float(expression->out.dtype) ? MPSX_FLOAT32 : expression->out.dtype;
    mpsx_expression_command partials = {expression->out,
                                        (mpsx_view[]){expression->out},
                                        &(mpsx_node){MPSX_NODE_SOURCE, dtype, 0, {0}},
                                        .source_count = 1,
                                        .node_count = 1,
                                        .reduction = expression->reduction};
    mpsx_gpu_start_expression(&finish, &partials);
    divert_results(planner, &launch, &finish, dtype);
    MPSX_TRY(mpsx_gpu_launch_expression(planner, KERNEL_REDUCE, groups * slices, &launch));
    finish.chosen.is_large = true;
    finish.chosen.gives_places = gives_places;
    return mpsx_gpu_launch_expression(planner, KERNEL_REDUCE, share_out(planner, &finish, false),
                                      &finish);
}

mpsx_status mpsx_gpu_plan_reduce(mpsx_gpu_planner *planner,
                                 const mpsx_expression_command *expression) {
    return mpsx_gpu_reduce(planner, expression, false, false);
}

#include "gpu/base/expression.h"

#include <stdlib.h>

/* Below this size a launch takes longer than its work, so it is not worth a compilation. */
#define LEAST_LARGE_SIZE 8192
#define RUN_BYTES 16
/* It leaves room for the threads that lie past the last item. */
#define LARGEST_SMALL_OFFSET (1 << 30)

_Static_assert(MOST_VIEWS == 1 + MPSX_MAX_NODE_SOURCES && MOST_CONSTANTS == MPSX_MAX_CONSTANTS &&
                   (int)NODE_SOURCE == (int)MPSX_NODE_SOURCE,
               "kernels and the core agree on expressions");

void mpsx_gpu_start_expression(mpsx_gpu_expression *launch,
                               const mpsx_expression_command *expression) {
    memset(launch, 0, sizeof *launch);
    launch->expression = expression;
    launch->view_count = 1 + expression->source_count;
    launch->chosen.run = launch->chosen.in_flight = 1;
    for (int32_t view = 0; view < launch->view_count; view++) {
        const mpsx_view *own = view == 0 ? &expression->out : &expression->sources[view - 1];
        launch->buffers[view] = mpsx_gpu_bind(own);
        launch->arguments.views[view] = mpsx_gpu_operand(own);
        launch->rank = own->rank;
        for (int32_t axis = 0; axis < own->rank; axis++) {
            launch->axes[own->rank - 1 - axis].length = own->shape[axis];
            launch->axes[own->rank - 1 - axis].strides[view] = own->strides[axis];
        }
    }
    for (int32_t i = 0; i < expression->constant_count; i++) {
        launch->arguments.constants[i] = (int64_t)expression->constants[i];
    }
}

static int32_t size_of(const mpsx_gpu_expression *launch, int32_t view) {
    return mpsx_item_size(launch->arguments.views[view].dtype);
}

int32_t mpsx_gpu_longest_run(const mpsx_gpu_expression *launch) {
    int64_t widest = 1;
    for (int32_t view = 0; view < launch->view_count; view++) {
        widest = mpsx_max(widest, launch->axes[0].strides[view] != 0 ? size_of(launch, view) : 1);
    }
    return (int32_t)(RUN_BYTES / widest);
}

static int32_t access_of(const mpsx_gpu_expression *launch, int32_t view, int32_t run) {
    int64_t step = launch->axes[0].strides[view], starts = launch->arguments.views[view].phase;
    for (int32_t axis = 1; axis < launch->rank; axis++) {
        starts |= launch->axes[axis].strides[view] * size_of(launch, view);
    }
    bool is_aligned = mpsx_gpu_alignment(starts) >= run * size_of(launch, view);
    return step == 0 ? REPEATED : step == 1 && is_aligned ? ADJACENT : STRIDED;
}

static bool has_small_offsets(const mpsx_gpu_expression *launch, int32_t view) {
    int64_t reach = 0;
    for (int32_t axis = 0; axis < launch->rank; axis++) {
        reach += launch->axes[axis].length * llabs(launch->axes[axis].strides[view]);
    }
    return reach < LARGEST_SMALL_OFFSET;
}

void mpsx_gpu_specialize(mpsx_gpu_expression *launch) {
    mpsx_gpu_specialization *chosen = &launch->chosen;
    int64_t size = 1;
    for (int32_t axis = 0; axis < launch->rank; axis++) {
        size *= launch->axes[axis].length;
    }
    if (size < LEAST_LARGE_SIZE) {
        return;
    }
    chosen->is_large = true;
    chosen->has_small_offsets = size < LARGEST_SMALL_OFFSET;
    mpsx_gpu_expression_axis *fastest = &launch->axes[0];
    int32_t run =
        (int32_t)mpsx_min(mpsx_gpu_longest_run(launch), fastest->length & -fastest->length);
    bool has_adjacent = false;
    for (int32_t view = 0; view < launch->view_count; view++) {
        chosen->has_small_offsets &= has_small_offsets(launch, view);
        has_adjacent |= access_of(launch, view, run) == ADJACENT;
    }
    chosen->run = has_adjacent ? run : 1;
    for (int32_t view = 0; chosen->run > 1 && view < launch->view_count; view++) {
        chosen->accesses[view] = access_of(launch, view, run);
        launch->arguments.steps[view] = fastest->strides[view];
        fastest->strides[view] *= run;
    }
    fastest->length /= chosen->run;
}

void mpsx_gpu_set_axes(mpsx_gpu_expression *launch) {
    ExpressionArguments *arguments = &launch->arguments;
    ExpressionAxis *next = arguments->axes;
    arguments->results = arguments->terms = 1;
    for (int32_t of_terms = 0; of_terms < 2; of_terms++) {
        for (const mpsx_gpu_expression_axis *axis = launch->axes;
             axis < launch->axes + launch->rank; axis++) {
            if (axis->length > 1 && (axis->strides[0] == 0) == of_terms) {
                next->length = mpsx_gpu_divisor(axis->length);
                memcpy(next++->strides, axis->strides, sizeof axis->strides);
                *(of_terms ? &arguments->terms : &arguments->results) *= axis->length;
                *(of_terms ? &arguments->term_rank : &arguments->rank) += 1;
            }
        }
    }
}

/* Puts the nodes in the arguments, if the general kernel can evaluate them. */
static bool try_general(mpsx_gpu_kernel_id kernel, const mpsx_expression_command *expression,
                        ExpressionArguments *arguments) {
    if (expression->node_count > GENERAL_NODES || expression->source_count > GENERAL_SOURCES) {
        return false;
    }
    int32_t functions = 0;
    for (int32_t i = 0; i < expression->node_count; i++) {
        const mpsx_node *node = &expression->nodes[i];
        const uint8_t *of = node->arguments;
        arguments->nodes[i] = (Node){node->function, node->dtype, {of[0], of[1], of[2]}};
        functions += node->function < MPSX_NODE_SOURCE;
    }
    arguments->node_count = expression->node_count;
    return functions <= (kernel == KERNEL_ELEMENTWISE);
}

mpsx_status mpsx_gpu_launch_expression(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                       int64_t groups, mpsx_gpu_expression *launch) {
    const mpsx_gpu_kernel *variant = mpsx_gpu_kernel_at(kernel);
    if (planner->emits &&
        (launch->chosen.is_large || !try_general(kernel, launch->expression, &launch->arguments))) {
        MPSX_TRY(mpsx_gpu_generate(kernel, launch->expression, &launch->arguments, &launch->chosen,
                                   &variant));
    }
    return mpsx_gpu_launch_variant(planner, kernel, variant, groups, &launch->arguments,
                                   sizeof launch->arguments, launch->buffers, MOST_VIEWS);
}

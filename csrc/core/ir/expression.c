#include "core/ir/expression.h"

#include "core/base/system.h"

void mpsx_expression_start(mpsx_expression *expression, const mpsx_layout *out) {
    expression->node_count = expression->source_count = expression->constant_count = 0;
    expression->is_too_large = false;
    mpsx_view view = mpsx_layout_view(out);
    mpsx_layout_load(&expression->out, &view);
}

static int32_t refuse(mpsx_expression *expression) {
    expression->is_too_large = true;
    return 0;
}

static int32_t add_node(mpsx_expression *expression, mpsx_node node) {
    if (expression->node_count == MPSX_MAX_NODES) {
        return refuse(expression);
    }
    expression->nodes[expression->node_count] = node;
    return expression->node_count++;
}

static bool is_same_source(const mpsx_layout *layout, const mpsx_view *view) {
    if (layout->memory != view->memory || layout->offset != view->offset ||
        layout->dtype != view->dtype || layout->rank != view->rank) {
        return false;
    }
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int64_t stride = view->shape[axis] == 1 ? 0 : view->strides[axis];
        if (layout->shape[axis] > 1 && layout->strides[axis] != stride) {
            return false;
        }
    }
    return true;
}

int32_t mpsx_expression_source(mpsx_expression *expression, const mpsx_view *source) {
    for (int32_t i = 0; i < expression->node_count; i++) {
        const mpsx_node *node = &expression->nodes[i];
        if (node->function == MPSX_NODE_SOURCE &&
            is_same_source(&expression->sources[node->arguments[0]], source)) {
            return i;
        }
    }
    if (expression->source_count == MPSX_MAX_NODE_SOURCES) {
        return refuse(expression);
    }
    int32_t number = expression->source_count++;
    mpsx_layout_load(&expression->sources[number], source);
    mpsx_broadcast(&expression->sources[number], expression->out.rank, expression->out.shape);
    return add_node(expression, (mpsx_node){MPSX_NODE_SOURCE, source->dtype, 0, {number}});
}

int32_t mpsx_expression_constant(mpsx_expression *expression, mpsx_dtype dtype, uint64_t bits) {
    for (int32_t i = 0; i < expression->node_count; i++) {
        const mpsx_node *node = &expression->nodes[i];
        if (node->function == MPSX_NODE_CONSTANT && node->dtype == dtype &&
            expression->constants[node->arguments[0]] == bits) {
            return i;
        }
    }
    if (expression->constant_count == MPSX_MAX_CONSTANTS) {
        return refuse(expression);
    }
    int32_t number = expression->constant_count++;
    expression->constants[number] = bits;
    return add_node(expression, (mpsx_node){MPSX_NODE_CONSTANT, dtype, 0, {number}});
}

int32_t mpsx_expression_apply(mpsx_expression *expression, int32_t function, mpsx_dtype dtype,
                              int32_t argument_count, const int32_t *arguments) {
    mpsx_node node = {function, dtype, argument_count, {0}};
    /* The last argument repeats, so that a back end may read all three. */
    for (int32_t i = 0; i < MPSX_MAX_ARITY; i++) {
        node.arguments[i] = (uint8_t)arguments[mpsx_min(i, argument_count - 1)];
    }
    return add_node(expression, node);
}

int32_t mpsx_expression_convert(mpsx_expression *expression, int32_t node, mpsx_dtype dtype) {
    return expression->nodes[node].dtype == dtype
               ? node
               : mpsx_expression_apply(expression, MPSX_NODE_CONVERT, dtype, 1, &node);
}

/* Orders the axes by the strides of `guide`, and merges them. */
static void simplify(mpsx_expression *expression, mpsx_layout *guide) {
    mpsx_layout *layouts[1 + MPSX_MAX_NODE_SOURCES] = {guide};
    for (int32_t i = 0; i < expression->source_count; i++) {
        mpsx_layout *source = &expression->sources[i];
        layouts[1 + i] = source == guide ? &expression->out : source;
    }
    mpsx_simplify_axes(layouts, 1 + expression->source_count);
}

static void emit(mpsx_ir *ir, mpsx_op op, const mpsx_expression *built, mpsx_reduction reduction) {
    size_t sources = (size_t)built->source_count * sizeof(mpsx_view);
    size_t constants = (size_t)built->constant_count * sizeof(uint64_t);
    size_t nodes = (size_t)built->node_count * sizeof(mpsx_node);
    char *kept = mpsx_take(ir, sources + constants + (size_t)mpsx_round_up((int64_t)nodes, 8));
    if (kept == NULL) {
        return;
    }
    mpsx_command *command = mpsx_emit(ir, op);
    mpsx_expression_command *expression = &command->expression;
    *expression = (mpsx_expression_command){
        .sources = (mpsx_view *)kept,
        .constants = memcpy(kept + sources, built->constants, constants),
        .nodes = memcpy(kept + sources + constants, built->nodes, nodes),
        .source_count = built->source_count,
        .node_count = built->node_count,
        .constant_count = built->constant_count,
        .reduction = reduction,
    };
    mpsx_add_operand(ir, command, &expression->out, &built->out, MPSX_WRITE);
    for (int32_t i = 0; i < built->source_count; i++) {
        mpsx_add_operand(ir, command, &expression->sources[i], &built->sources[i], MPSX_READ);
    }
}

void mpsx_emit_map(mpsx_ir *ir, mpsx_expression *expression) {
    mpsx_expression_convert(expression, expression->node_count - 1, expression->out.dtype);
    simplify(expression, &expression->out);
    emit(ir, MPSX_OP_ELEMENTWISE, expression, 0);
}

void mpsx_emit_reduction(mpsx_ir *ir, mpsx_expression *expression, mpsx_reduction reduction) {
    mpsx_layout *largest = &expression->out;
    if (mpsx_distinct_size(largest) == mpsx_layout_size(largest)) {
        mpsx_emit_map(ir, expression);
        return;
    }
    for (int32_t i = 0; i < expression->source_count; i++) {
        if (i == 0 || mpsx_distinct_size(&expression->sources[i]) > mpsx_distinct_size(largest)) {
            largest = &expression->sources[i];
        }
    }
    simplify(expression, largest);
    emit(ir, MPSX_OP_REDUCE, expression, reduction);
}

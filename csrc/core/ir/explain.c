#include "core/ir/explain.h"

#include <ctype.h>
#include <stdio.h>

#include "core/base/functions.h"
#include "core/base/system.h"

static bool has_expression(const mpsx_command *command) {
    return command->op == MPSX_OP_ELEMENTWISE || command->op == MPSX_OP_REDUCE;
}

bool mpsx_is_fused(const mpsx_command *command) {
    int32_t functions = command->op == MPSX_OP_REDUCE;
    for (int32_t i = 0; has_expression(command) && i < command->expression.node_count; i++) {
        functions += command->expression.nodes[i].function < MPSX_NODE_SOURCE;
    }
    return functions > 1;
}

/* Appends two strings, the second in lower case. */
static void add(char *text, size_t size, const char *before, const char *word) {
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s", before);
    for (used = strlen(text); *word != '\0' && used + 1 < size; word++) {
        text[used++] = (char)tolower(*word);
    }
    text[used] = '\0';
}

static void add_expression(const mpsx_command *command, char *text, size_t size) {
    const mpsx_expression_command *expression = &command->expression;
    const char *separator = ": ";
    for (const mpsx_node *node = expression->nodes;
         node < expression->nodes + expression->node_count; node++) {
        if (node->argument_count > 0) {
            bool converts = node->function == MPSX_NODE_CONVERT;
            add(text, size, separator, converts ? "to " : mpsx_functions[node->function].id);
            add(text, size, "", converts ? mpsx_dtype_name(node->dtype) : "");
            separator = ", ";
        }
    }
    if (command->op == MPSX_OP_REDUCE) {
        add(text, size, separator, mpsx_reductions[expression->reduction].name);
    }
}

static void add_convolution(const mpsx_convolution_command *convolution, char *text, size_t size) {
    const mpsx_view *out = &convolution->out;
    bool is_channels_last =
        out->strides[1] == 1 && out->shape[1] > 1 && out->shape[2] * out->shape[3] > 1;
    const char *words[] = {convolution->residual.memory != NULL ? "add" : NULL,
                           convolution->rectify ? "relu" : NULL,
                           is_channels_last ? "channels last" : NULL};
    const char *separator = ": ";
    for (size_t i = 0; i < MPSX_COUNT_OF(words); i++) {
        if (words[i] != NULL) {
            add(text, size, separator, words[i]);
            separator = ", ";
        }
    }
}

void mpsx_explain_command(const mpsx_command *command, const char *label, char *text, size_t size) {
#define X(ID, name, arguments) [MPSX_OP_##ID] = #name,
    static const char *const names[] = {MPSX_OPS(X)};
#undef X
    const mpsx_view *out = command->operands[__builtin_ctz(command->writes)];
    snprintf(text, size, "%s %s %s", names[command->op], mpsx_dtype_name(out->dtype),
             mpsx_shape_text(out->rank, out->shape).text);
    if (has_expression(command)) {
        add_expression(command, text, size);
    } else if (command->op == MPSX_OP_MATMUL && command->matmul.c.memory != NULL) {
        add(text, size, ": ", "add");
    } else if (command->op == MPSX_OP_CONVOLUTION) {
        add_convolution(&command->convolution, text, size);
    }
    if (label != NULL) {
        size_t used = strlen(text);
        snprintf(text + used, size - used, " \"%s\"", label);
    }
}

#include "core/command.h"

typedef struct {
    const mpsx_view **views;
    int32_t count;
} listing;

static void add_all(listing *found, const mpsx_view *const *views, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (views[i]->memory != NULL) {
            found->views[found->count++] = views[i];
        }
    }
}

#define ADD(found, ...)                                                                            \
    add_all(found, (const mpsx_view *[]){__VA_ARGS__},                                             \
            sizeof((const mpsx_view *[]){__VA_ARGS__}) / sizeof(mpsx_view *))

static void add_codebook(listing *found, const mpsx_codebook *codebook) {
    if (codebook != NULL) {
        ADD(found, &codebook->scale.view, &codebook->zero_point.view, &codebook->min_value.view,
            &codebook->table.view);
    }
}

int32_t mpsx_command_views(const mpsx_command *command,
                           const mpsx_view *views[MPSX_MAX_COMMAND_VIEWS]) {
    listing found = {views, 0};
    switch (command->op) {
    case MPSX_OP_COPY:
        ADD(&found, &command->copy.out, &command->copy.source);
        break;
    case MPSX_OP_SLICE:
        ADD(&found, &command->slice.copy.out, &command->slice.copy.source);
        break;
    case MPSX_OP_SLICE_GRADIENT:
        ADD(&found, &command->slice_gradient.clear.out, &command->slice_gradient.clear.source,
            &command->slice_gradient.place.source);
        break;
    case MPSX_OP_MATMUL:
        ADD(&found, &command->matmul.out, &command->matmul.a, &command->matmul.b,
            &command->matmul.c);
        add_codebook(&found, command->matmul.a_codebook);
        add_codebook(&found, command->matmul.b_codebook);
        break;
    case MPSX_OP_DEQUANTIZE:
        ADD(&found, &command->dequantize.out, &command->dequantize.codes);
        add_codebook(&found, command->dequantize.codebook);
        break;
    case MPSX_OP_GATHER:
    case MPSX_OP_GATHER_GRADIENT:
    case MPSX_OP_SCATTER:
        ADD(&found, &command->index.out, &command->index.source, &command->index.indices);
        break;
    case MPSX_OP_PAD:
        ADD(&found, &command->pad.out, &command->pad.source, &command->pad.fill);
        break;
    case MPSX_OP_ELEMENTWISE:
        ADD(&found, &command->elementwise.out, &command->elementwise.a, &command->elementwise.b);
        break;
    case MPSX_OP_SUM:
        ADD(&found, &command->sum.out, &command->sum.a, &command->sum.b);
        break;
    case MPSX_OP_RMS_NORM:
    case MPSX_OP_LAYER_NORM:
    case MPSX_OP_SOFTMAX:
    case MPSX_OP_ARGMAX:
        ADD(&found, &command->row.out, &command->row.source, &command->row.weight,
            &command->row.bias);
        break;
    case MPSX_OP_ROPE:
        ADD(&found, &command->rope.out, &command->rope.source, &command->rope.positions,
            &command->rope.frequencies);
        break;
    case MPSX_OP_EMBEDDING:
        ADD(&found, &command->embedding.out, &command->embedding.table,
            &command->embedding.indices);
        add_codebook(&found, command->embedding.codebook);
        break;
    case MPSX_OP_ATTENTION:
        ADD(&found, &command->attention.out, &command->attention.q, &command->attention.k,
            &command->attention.v, &command->attention.positions);
        break;
    case MPSX_OP_CUSTOM:
        for (int32_t i = command->custom.array_count - 1; i >= 0; i--) {
            ADD(&found, &command->custom.arrays[i]);
        }
        break;
    case MPSX_OP_COUNT:
        break;
    }
    return found.count;
}

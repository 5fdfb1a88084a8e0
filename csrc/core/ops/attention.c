/* Attention. */
#include <math.h>

#include "core/base/system.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    double scale;
    bool causal;
} parameters;

/* An array read as (batch..., heads, rows, width). A matrix has one head. */
typedef struct {
    int32_t batch_rank;
    int64_t heads, rows, width;
} head_shape;

static head_shape read_shape(int32_t rank, const int64_t *shape) {
    return (head_shape){
        .batch_rank = rank > 3 ? rank - 3 : 0,
        .heads = rank > 2 ? shape[rank - 3] : 1,
        .rows = shape[rank - 2],
        .width = shape[rank - 1],
    };
}

static const char *find_problem(head_shape q, head_shape k, head_shape v) {
    if (q.width != k.width) {
        return "q and k must have one last length";
    }
    if (k.heads != v.heads || k.rows != v.rows) {
        return "k and v must have the same numbers of heads and rows";
    }
    if (k.heads == 0 ? q.heads != 0 : q.heads % k.heads != 0) {
        return "the heads of q must be a multiple of those of k";
    }
    if (k.rows == 0 && q.rows > 0) {
        return "there are no keys";
    }
    _Static_assert(MPSX_MAX_HEAD_SIZE == 512, "the message states the limit");
    bool is_too_wide = q.width > MPSX_MAX_HEAD_SIZE || v.width > MPSX_MAX_HEAD_SIZE;
    return is_too_wide ? "a head is over the limit of 512 elements" : NULL;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    static const char *const names[] = {"q", "k", "v"};
    head_shape shapes[3];
    bool broadcasts = true, has_heads = false;
    for (int32_t i = 0; i < 3; i++) {
        const mpsx_view *source = mpsx_source(call, i);
        MPSX_TRY(mpsx_check_floats(source, names[i]));
        MPSX_TRY(mpsx_check_min_rank(source, names[i], 2));
        shapes[i] = read_shape(source->rank, source->shape);
        broadcasts &= mpsx_broadcast_with(result, shapes[i].batch_rank, source->shape);
        has_heads |= source->rank > 2;
    }
    const char *problem = broadcasts ? find_problem(shapes[0], shapes[1], shapes[2])
                                     : "the batch axes do not broadcast";
    if (problem != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "q, k and v have shapes %s, %s and %s, but %s",
                         mpsx_view_shape_text(mpsx_source(call, 0)).text,
                         mpsx_view_shape_text(mpsx_source(call, 1)).text,
                         mpsx_view_shape_text(mpsx_source(call, 2)).text, problem);
    }
    if (call->source_count == 4) {
        const mpsx_view *positions = mpsx_source(call, 3);
        result->shape[result->rank] = shapes[0].rows;
        MPSX_TRY(mpsx_check_integers(positions, "positions"));
        MPSX_TRY(mpsx_check_broadcasts(positions, "positions", result->rank + 1, result->shape));
    }
    result->dtype = mpsx_source(call, 0)->dtype;
    mpsx_append_axes(result, has_heads, &shapes[0].heads);
    mpsx_append_axes(result, 2, (int64_t[]){shapes[0].rows, shapes[2].width});
    MPSX_TRY(mpsx_check_shape(result->rank, result->shape));
    double queries = (double)mpsx_shape_size(result->rank - 1, result->shape);
    return mpsx_check_multiplications(queries * (double)shapes[1].rows *
                                      (double)(shapes[1].width + shapes[2].width));
}

/* Broadcasts a source to (batch..., tail...), and makes one axis of the batch. */
static void flatten_batch(mpsx_lowering *lowering, mpsx_layout *source,
                          const mpsx_descriptor *batch, int32_t tail_rank, const int64_t *tail) {
    mpsx_descriptor full = *batch, flat = {.rank = 1};
    flat.shape[0] = mpsx_shape_size(batch->rank, batch->shape);
    mpsx_append_axes(&full, tail_rank, tail);
    mpsx_append_axes(&flat, tail_rank, tail);
    mpsx_broadcast(source, full.rank, full.shape);
    mpsx_reshape_source(lowering, source, flat.rank, flat.shape);
}

static mpsx_layout implied_positions(mpsx_lowering *lowering, bool causal, int64_t queries,
                                     int64_t keys) {
    mpsx_layout layout;
    int64_t count = causal ? queries : 1;
    int64_t *positions = mpsx_constant(lowering->ir, MPSX_INT64, count, &layout);
    for (int64_t query = 0; query < count && positions != NULL; query++) {
        positions[query] = causal ? mpsx_min(query, keys - 1) : keys - 1;
    }
    return layout;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    head_shape result = read_shape(out->rank, out->shape);
    mpsx_descriptor batch = {.rank = 0};
    mpsx_append_axes(&batch, result.batch_rank, out->shape);

    mpsx_layout sources[3];
    for (int32_t i = 0; i < 3; i++) {
        sources[i] = mpsx_layout_of(call->sources[i]);
        head_shape shape = read_shape(sources[i].rank, sources[i].shape);
        int64_t tail[] = {shape.heads, shape.rows, mpsx_max(shape.width, 1)};
        if (shape.width == 0) {
            sources[i] = mpsx_zeros(lowering->ir, out->dtype, 3, tail);
        }
        flatten_batch(lowering, &sources[i], &batch, 3, tail);
    }
    const mpsx_layout *q = &sources[0], *k = &sources[1];
    mpsx_layout positions = call->source_count == 4 ? mpsx_layout_of(call->sources[3])
                                                    : implied_positions(lowering, self->causal,
                                                                        result.rows, k->shape[2]);
    flatten_batch(lowering, &positions, &batch, 1, &result.rows);
    mpsx_reshape_out(lowering, out, 4,
                     (int64_t[]){q->shape[0], result.heads, result.rows, result.width});

    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_ATTENTION);
    mpsx_add_result(lowering, command, &command->attention.out, out);
    mpsx_add_source(lowering, command, &command->attention.q, q);
    mpsx_add_source(lowering, command, &command->attention.k, k);
    mpsx_add_source(lowering, command, &command->attention.v, &sources[2]);
    mpsx_add_indices(lowering->ir, command, &command->attention.positions, &positions, k->shape[2]);
    command->attention.scale =
        (float)(isnan(self->scale) ? 1 / sqrt((double)q->shape[3]) : self->scale);
}

static const mpsx_kernel_type type = {"Attention", 3, 4, describe, .lower = lower};

mpsx_status mpsx_kernel_attention(double scale, bool causal, mpsx_kernel **kernel) {
    if (isinf((float)scale)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s: scale must be finite, not %g", type.name, scale);
    }
    parameters self = {scale, causal};
    return mpsx_kernel_create(&type, &self, sizeof self, kernel);
}

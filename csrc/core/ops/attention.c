/* Attention and PagedAttention. */
#include <math.h>

#include "core/base/system.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    double scale, softcap;
    int64_t window;
    bool causal, is_paged;
} parameters;

/* Any may be NULL. */
typedef struct {
    const mpsx_array *positions, *mask, *tables;
} optional_sources;

/* A lone fourth source is told by its dtype. An empty list of positions arrives as floats. */
static optional_sources read_optional_sources(const mpsx_call *call) {
    if (((const parameters *)mpsx_parameters(call->kernel))->is_paged) {
        return (optional_sources){
            call->sources[4], call->source_count > 5 ? call->sources[5] : NULL, call->sources[3]};
    }
    const mpsx_array *fourth = call->source_count > 3 ? call->sources[3] : NULL;
    if (call->source_count != 4) {
        return (optional_sources){fourth, fourth ? call->sources[4] : NULL, NULL};
    }
    const mpsx_view *view = &fourth->view;
    bool is_empty_list = view->rank == 1 && fourth->size == 0 && mpsx_is_float(view->dtype);
    bool is_mask = !is_empty_list && (mpsx_is_float(view->dtype) || view->dtype == MPSX_BOOL);
    return is_mask ? (optional_sources){.mask = fourth} : (optional_sources){.positions = fourth};
}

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

/* `scores` is the result's shape, but for its last axis. */
static mpsx_status check_mask(const mpsx_view *mask, mpsx_descriptor scores, int64_t keys) {
    if (!mpsx_is_float(mask->dtype) && mask->dtype != MPSX_BOOL) {
        return mpsx_fail(MPSX_ERROR_TYPE, "mask must be bool or floats, not %s",
                         mpsx_dtype_name(mask->dtype));
    }
    scores.shape[scores.rank - 1] = keys;
    return mpsx_check_broadcasts(mask, "mask", scores.rank, scores.shape);
}

/* Broadcasts the batch with that of the tables, and gives the number of keys that they list. */
static mpsx_status check_tables(const mpsx_call *call, const mpsx_view *tables,
                                mpsx_descriptor *batch, int64_t *keys) {
    const mpsx_view *k = mpsx_source(call, 1), *v = mpsx_source(call, 2);
    if (k->rank != 4 || v->rank != 4 || k->shape[0] != v->shape[0] ||
        k->shape[2] % MPSX_BLOCK_UNIT != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "k and v must be (blocks, heads, block size, head size), with a block "
                         "size that is a multiple of %d, not %s and %s",
                         MPSX_BLOCK_UNIT, mpsx_view_shape_text(k).text,
                         mpsx_view_shape_text(v).text);
    }
    if (tables->dtype != MPSX_INT32 && tables->dtype != MPSX_INT64) {
        return mpsx_fail(MPSX_ERROR_TYPE, "tables must be int32 or int64, not %s",
                         mpsx_dtype_name(tables->dtype));
    }
    MPSX_TRY(mpsx_check_min_rank(tables, "tables", 1));
    if (!mpsx_broadcast_with(batch, tables->rank - 1, tables->shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "the batch axes of q and tables, of shapes %s and %s, do not broadcast",
                         mpsx_view_shape_text(mpsx_source(call, 0)).text,
                         mpsx_view_shape_text(tables).text);
    }
    int64_t lengths[] = {tables->shape[tables->rank - 1], k->shape[2]};
    if (lengths[0] == 0 || k->shape[0] == 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the cache and each table need at least one block");
    }
    MPSX_TRY(mpsx_check_shape(2, lengths));
    *keys = lengths[0] * lengths[1];
    return mpsx_check_rank(batch->rank + 3);
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    static const char *const names[] = {"q", "k", "v"};
    const parameters *self = mpsx_parameters(call->kernel);
    head_shape shapes[3];
    bool broadcasts = true, has_heads = false;
    for (int32_t i = 0; i < 3; i++) {
        const mpsx_view *source = mpsx_source(call, i);
        MPSX_TRY(mpsx_check_floats(source, names[i]));
        MPSX_TRY(mpsx_check_min_rank(source, names[i], 2));
        shapes[i] = read_shape(source->rank, source->shape);
        bool has_blocks = self->is_paged && i > 0;
        broadcasts &=
            has_blocks || mpsx_broadcast_with(result, shapes[i].batch_rank, source->shape);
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
    optional_sources optional = read_optional_sources(call);
    int64_t keys = shapes[1].rows;
    if (optional.tables) {
        MPSX_TRY(check_tables(call, &optional.tables->view, result, &keys));
    }
    if (self->window > 0 && !self->causal && !optional.positions) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a window ends at each query's position, so it needs positions or a "
                         "causal kernel");
    }
    if (optional.positions) {
        const mpsx_view *positions = &optional.positions->view;
        result->shape[result->rank] = shapes[0].rows;
        MPSX_TRY(mpsx_check_integers(positions, "positions"));
        MPSX_TRY(mpsx_check_broadcasts(positions, "positions", result->rank + 1, result->shape));
    }
    result->dtype = mpsx_source(call, 0)->dtype;
    mpsx_append_axes(result, has_heads, &shapes[0].heads);
    mpsx_append_axes(result, 2, (int64_t[]){shapes[0].rows, shapes[2].width});
    MPSX_TRY(mpsx_check_shape(result->rank, result->shape));
    if (optional.mask) {
        MPSX_TRY(check_mask(&optional.mask->view, *result, keys));
    }
    double queries = (double)mpsx_shape_size(result->rank - 1, result->shape);
    return mpsx_check_multiplications(queries * (double)keys *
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

/* Repeats along the heads and queries stay as strides of 0, also if it has to be staged. */
static mpsx_layout lay_out_mask(mpsx_lowering *lowering, const mpsx_array *array,
                                const mpsx_descriptor *batch, const int64_t full[4]) {
    mpsx_layout mask = mpsx_layout_of(array);
    int64_t tail[] = {1, 1, full[3]};
    for (int32_t i = 2; i <= mpsx_min(mask.rank, 3); i++) {
        tail[3 - i] = mask.strides[mask.rank - i] == 0 ? 1 : mask.shape[mask.rank - i];
        mask.shape[mask.rank - i] = tail[3 - i];
    }
    flatten_batch(lowering, &mask, batch, 3, tail);
    if (mask.strides[3] != 1 && full[3] > 1) {
        mpsx_stage_source(lowering, &mask, mask.dtype);
    }
    mpsx_broadcast(&mask, 4, full);
    return mask;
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
        bool has_blocks = self->is_paged && i > 0;
        if (shape.width == 0) {
            sources[i] = mpsx_zeros(lowering->ir, out->dtype, 3, tail);
        }
        if (has_blocks) {
            int64_t blocks = mpsx_source(call, i)->shape[0];
            mpsx_broadcast(&sources[i], 4, (int64_t[]){blocks, tail[0], tail[1], tail[2]});
        } else {
            flatten_batch(lowering, &sources[i], &batch, 3, tail);
        }
    }
    const mpsx_layout *q = &sources[0], *k = &sources[1];
    int64_t keys = k->shape[2];
    optional_sources optional = read_optional_sources(call);
    mpsx_layout positions = {0}, mask = {0}, tables = {0};
    if (optional.tables) {
        tables = mpsx_layout_of(optional.tables);
        int64_t width = tables.shape[tables.rank - 1];
        flatten_batch(lowering, &tables, &batch, 1, &width);
        keys *= width;
    }
    if (optional.positions) {
        positions = mpsx_layout_of(optional.positions);
        flatten_batch(lowering, &positions, &batch, 1, &result.rows);
    }
    if (optional.mask) {
        mask = lay_out_mask(lowering, optional.mask, &batch,
                            (int64_t[]){q->shape[0], result.heads, result.rows, keys});
    }
    mpsx_reshape_out(lowering, out, 4,
                     (int64_t[]){q->shape[0], result.heads, result.rows, result.width});

    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_ATTENTION);
    mpsx_add_result(lowering, command, &command->attention.out, out);
    mpsx_add_source(lowering, command, &command->attention.q, q);
    mpsx_add_source(lowering, command, &command->attention.k, k);
    mpsx_add_source(lowering, command, &command->attention.v, &sources[2]);
    mpsx_add_source(lowering, command, &command->attention.mask, &mask);
    mpsx_add_source(lowering, command, &command->attention.tables, &tables);
    if (optional.positions) {
        mpsx_add_indices(lowering->ir, command, &command->attention.positions, &positions, keys);
    } else {
        mpsx_add_source(lowering, command, &command->attention.positions, NULL);
    }
    command->attention.causal = self->causal;
    command->attention.window = self->window > 0 ? mpsx_min(self->window, keys) : keys;
    command->attention.softcap = (float)self->softcap;
    command->attention.scale =
        (float)(isnan(self->scale) ? 1 / sqrt((double)q->shape[3]) : self->scale);
}

static const mpsx_kernel_type plain = {"Attention", 3, 5, describe, .lower = lower};
static const mpsx_kernel_type paged = {"PagedAttention", 5, 6, describe, .lower = lower};

static mpsx_status create(parameters self, mpsx_kernel **kernel) {
    const mpsx_kernel_type *type = self.is_paged ? &paged : &plain;
    if (isinf((float)self.scale)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s: scale must be finite, not %g", type->name,
                         self.scale);
    }
    if (self.window < 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s: window must be positive, not %lld", type->name,
                         (long long)self.window);
    }
    if (self.softcap != 0 && !(self.softcap > 0 && isnormal((float)self.softcap))) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s: softcap must be positive and finite, not %g",
                         type->name, self.softcap);
    }
    return mpsx_kernel_create(type, &self, sizeof self, kernel);
}

mpsx_status mpsx_kernel_local_attention(double scale, bool causal, int64_t window, double softcap,
                                        mpsx_kernel **kernel) {
    return create((parameters){scale, softcap, window, .causal = causal}, kernel);
}

mpsx_status mpsx_kernel_paged_attention(double scale, int64_t window, double softcap,
                                        mpsx_kernel **kernel) {
    return create((parameters){scale, softcap, window, .is_paged = true}, kernel);
}

mpsx_status mpsx_kernel_attention(double scale, bool causal, mpsx_kernel **kernel) {
    return mpsx_kernel_local_attention(scale, causal, 0, 0, kernel);
}

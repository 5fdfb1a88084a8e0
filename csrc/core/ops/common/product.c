#include "core/ops/common/product.h"

#include "core/ops/common/call.h"

mpsx_status mpsx_describe_product(int32_t a_rank, const int64_t *a_shape, int32_t b_rank,
                                  const int64_t *b_shape, mpsx_descriptor *result) {
    const char *problem = NULL;
    if (a_rank == 0 || b_rank == 0) {
        problem = "an operand has no axes";
    } else if (a_shape[a_rank - 1] != b_shape[b_rank > 1 ? b_rank - 2 : 0]) {
        problem = "the inner lengths differ";
    } else {
        mpsx_append_axes(result, a_rank - 2, a_shape);
        if (b_rank > 2 && !mpsx_broadcast_with(result, b_rank - 2, b_shape)) {
            problem = "the batch axes do not broadcast";
        }
    }
    if (problem != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "cannot multiply shapes %s and %s: %s",
                         mpsx_shape_text(a_rank, a_shape).text,
                         mpsx_shape_text(b_rank, b_shape).text, problem);
    }
    if (a_rank > 1) {
        result->shape[result->rank++] = a_shape[a_rank - 2];
    }
    if (b_rank > 1) {
        result->shape[result->rank++] = b_shape[b_rank - 1];
    }
    MPSX_TRY(mpsx_check_shape(result->rank, result->shape));
    return mpsx_check_multiplications((double)mpsx_shape_size(result->rank, result->shape) *
                                      (double)a_shape[a_rank - 1]);
}

static void insert_result_axis(mpsx_product *product, int32_t axis) {
    mpsx_insert_axis(product->out, axis);
    if (product->c != NULL) {
        mpsx_insert_axis(product->c, axis);
    }
}

static void broadcast_batches(mpsx_tensor *tensor, const mpsx_layout *out) {
    while (tensor->values.rank < out->rank) {
        mpsx_tensor_insert_axis(tensor, 0);
    }
    for (int32_t axis = 0; axis < out->rank - 2; axis++) {
        if (mpsx_tensor_length(tensor, axis) != out->shape[axis]) {
            mpsx_tensor_broadcast_axis(tensor, axis, out->shape[axis]);
        }
    }
}

void mpsx_align_product(mpsx_product *product) {
    mpsx_layout *out = product->out;
    if (product->c != NULL) {
        mpsx_broadcast(product->c, out->rank, out->shape);
    }
    if (product->b->values.rank == 1) {
        mpsx_tensor_insert_axis(product->b, 1);
        insert_result_axis(product, out->rank);
    }
    if (product->a->values.rank == 1) {
        mpsx_tensor_insert_axis(product->a, 0);
        insert_result_axis(product, out->rank - 1);
    }
    broadcast_batches(product->a, out);
    broadcast_batches(product->b, out);
}

/* (a @ b).T is b.T @ a.T, so back ends need fused kernels for one side only. */
static void put_codes_on_the_right(mpsx_product *product) {
    mpsx_tensor *codes = product->a;
    product->a = product->b;
    product->b = codes;
    mpsx_tensor_transpose(product->a);
    mpsx_tensor_transpose(product->b);
    int32_t last = product->out->rank - 1;
    mpsx_move_axis(product->out, last, last - 1);
    if (product->c != NULL) {
        mpsx_move_axis(product->c, last, last - 1);
    }
}

/* When k is 0, multiplies zeros with a k of 1, so that no back end meets an empty view. */
static void replace_empty_sum(mpsx_lowering *lowering, mpsx_product *product) {
    const mpsx_layout *out = product->out;
    mpsx_tensor *tensors[] = {product->a, product->b};
    for (int32_t i = 0; i < 2; i++) {
        mpsx_layout zeros = mpsx_zeros(lowering->ir, out->dtype, out->rank, out->shape);
        zeros.shape[out->rank - 1 - i] = 1;
        mpsx_view view = mpsx_layout_view(&zeros);
        mpsx_tensor_load_floats(tensors[i], &view);
    }
}

/* Batches that share one b become more rows of a, so that b is read once. */
static void fold_batches(mpsx_product *product) {
    mpsx_layout *by_row[] = {product->out, &product->a->values, product->c};
    int32_t count = product->c != NULL ? 3 : 2;
    for (int32_t axis = product->out->rank - 3; axis >= 0; axis--) {
        int32_t rows = product->out->rank - 2;
        bool is_single = product->out->shape[axis] == 1;
        bool folds = product->a->extra_count == 0 && !mpsx_tensor_varies(product->b, axis);
        for (int32_t i = 0; i < count && folds; i++) {
            folds = mpsx_axes_join(by_row[i], axis, rows);
        }
        if (is_single) {
            mpsx_tensor_remove_axis(product->a, axis);
            mpsx_remove_axis(product->out, axis);
            if (product->c != NULL) {
                mpsx_remove_axis(product->c, axis);
            }
        } else if (folds) {
            for (int32_t i = 0; i < count; i++) {
                mpsx_join_axes(by_row[i], axis, rows);
            }
        }
        if (is_single || folds) {
            mpsx_tensor_remove_axis(product->b, axis);
        }
    }
    if (product->b->extra_count == 0) {
        mpsx_layout *all[] = {product->out, &product->a->values, &product->b->values, product->c};
        mpsx_merge_axes(all, count + 1, 0, product->out->rank - 2);
    }
}

void mpsx_lower_product(mpsx_lowering *lowering, mpsx_product *product) {
    const mpsx_layout *out = product->out;
    mpsx_align_product(product);
    if (mpsx_tensor_length(product->a, out->rank - 1) == 0) {
        replace_empty_sum(lowering, product);
    }
    if (product->a->extra_count > 0 && product->b->extra_count == 0) {
        put_codes_on_the_right(product);
    }
    if (out->rank > 2) {
        fold_batches(product);
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_MATMUL);
    mpsx_matmul_command *matmul = &command->matmul;
    mpsx_add_result(lowering, command, &matmul->out, out);
    matmul->a_codebook = mpsx_add_tensor(lowering, command, &matmul->a, product->a);
    matmul->b_codebook = mpsx_add_tensor(lowering, command, &matmul->b, product->b);
    mpsx_add_source(lowering, command, &matmul->c, product->c);
    matmul->m = out->shape[out->rank - 2];
    matmul->n = out->shape[out->rank - 1];
    matmul->k = mpsx_tensor_length(product->a, out->rank - 1);
    matmul->alpha = product->alpha;
    matmul->beta = product->c != NULL ? product->beta : 0;
    matmul->precision = product->precision;
}

/* Dense products on MPSNDArrayMatrixMultiplication, and the halving of any long product. */
#include "metal/apple/apple.h"
#include "metal/base/cost.h"

/* A longer batch wraps around when there is an addend. */
#define MAX_BATCH 65536
/* Past this many calls for one product, one portable launch is the better way. */
#define MAX_PIECES 256

MPSX_MACOS_15_BEGIN

static bool holds_exactly(mpsx_dtype dtype, float value) {
    return dtype == MPSX_FLOAT16 ? mpsx_float16_to_float(mpsx_float_to_float16(value)) == value
                                 : mpsx_bfloat16_to_float(mpsx_float_to_bfloat16(value)) == value;
}

/* The dtype that MPS gets `a` and `b` in. It aborts on most mixtures and rounds alpha and beta to
 * the result's dtype, so anything else is widened. */
static mpsx_dtype source_dtype(const mpsx_matmul_command *product) {
    mpsx_dtype dtype = product->a.dtype;
    if (dtype == MPSX_FLOAT32 || product->b.dtype != dtype ||
        !holds_exactly(dtype, product->alpha)) {
        return MPSX_FLOAT32;
    }
    bool is_uniform = product->out.dtype == dtype;
    if (mpsx_metal_has_addend(product)) {
        is_uniform &= product->c.dtype == dtype && holds_exactly(dtype, product->beta);
        return is_uniform ? dtype : MPSX_FLOAT32;
    }
    bool widens_float16 = dtype == MPSX_FLOAT16 && product->out.dtype == MPSX_FLOAT32;
    return is_uniform || widens_float16 ? dtype : MPSX_FLOAT32;
}

/* MPS broadcasts a batch axis from length 1, and one of the two operands must have its length. */
static void collapse_broadcasts(mpsx_metal_operand *a, mpsx_metal_operand *b) {
    for (int32_t axis = 0; axis < a->rank - 2; axis++) {
        if (b->strides[axis] == 0) {
            b->shape[axis] = 1;
        } else if (a->strides[axis] == 0) {
            a->shape[axis] = 1;
        }
    }
}

/* An addend goes in as one row or at full size. */
static mpsx_status describe_addend(const mpsx_matmul_command *product, mpsx_dtype dtype,
                                   mpsx_metal_operand *addend) {
    mpsx_view c = product->c;
    int32_t last = c.rank - 1;
    bool is_one_row = true;
    for (int32_t axis = 0; axis < last; axis++) {
        is_one_row &= c.shape[axis] == 1 || c.strides[axis] == 0;
    }
    if (is_one_row) {
        c.rank = 1;
        c.shape += last;
        c.strides += last;
    }
    MPSX_TRY(mpsx_metal_operand_of(&c, addend));
    return mpsx_metal_give_as(addend, dtype, false, MPSX_METAL_ANY_OFFSET);
}

static mpsx_status plan_piece(mpsx_metal_plan *plan, const mpsx_matmul_command *product,
                              mpsx_dtype dtype) {
    mpsx_metal_call call = {.source_count = mpsx_metal_has_addend(product) ? 3 : 2};
    call.recipe = (mpsx_metal_recipe){.kind = MPSX_METAL_MATMUL,
                                      .source_count = call.source_count,
                                      .alpha = product->alpha,
                                      .beta = mpsx_metal_has_addend(product) ? product->beta : 1};
    mpsx_metal_operand *a = &call.sources[0], *b = &call.sources[1];
    MPSX_TRY(mpsx_metal_operand_of(&product->a, a));
    MPSX_TRY(mpsx_metal_operand_of(&product->b, b));
    MPSX_TRY(mpsx_metal_operand_of(&product->out, &call.out));
    collapse_broadcasts(a, b);

    mpsx_dtype out_dtype = product->out.dtype == dtype ? dtype : MPSX_FLOAT32;
    MPSX_TRY(mpsx_metal_give_as(a, dtype, mpsx_metal_lies_transposed(a), MPSX_METAL_ANY_OFFSET));
    MPSX_TRY(mpsx_metal_give_as(b, dtype, mpsx_metal_lies_transposed(b), MPSX_METAL_ANY_OFFSET));
    MPSX_TRY(mpsx_metal_give_as(&call.out, out_dtype, false, MPSX_METAL_ANY_OFFSET));
    MPSX_METAL_DECLINE_UNLESS(!a->staged || product->n >= MPSX_METAL_MIN_SIDE_TO_REPACK);
    MPSX_METAL_DECLINE_UNLESS(!b->staged || product->m >= MPSX_METAL_MIN_SIDE_TO_REPACK);

    const char *name = mpsx_metal_dtype_name(dtype), *out_name = mpsx_metal_dtype_name(out_dtype);
    if (mpsx_metal_has_addend(product)) {
        MPSX_TRY(describe_addend(product, dtype, &call.sources[2]));
        MPSX_TRY(mpsx_metal_claim(plan, &call, MPSX_METAL_MATMUL, "%s,%s,%s>%s", name, name, name,
                                  out_name));
    } else {
        MPSX_TRY(
            mpsx_metal_claim(plan, &call, MPSX_METAL_MATMUL, "%s,%s>%s", name, name, out_name));
    }
    plan->slots_taken = 0; /* the piece before no longer needs its scratch memory */
    return mpsx_metal_plan_call(plan, &call);
}

static void take_index(mpsx_view *view, int64_t index) {
    if (view->memory != NULL) {
        view->offset += index * view->strides[0] * mpsx_item_size(view->dtype);
        view->rank--;
        view->shape++;
        view->strides++;
    }
}

static mpsx_status split_to_rank(mpsx_metal_plan *plan, const mpsx_matmul_command *product,
                                 mpsx_dtype dtype, int32_t rank) {
    if (product->out.rank <= rank) {
        return plan_piece(plan, product, dtype);
    }
    for (int64_t index = 0; index < product->out.shape[0]; index++) {
        mpsx_matmul_command piece = *product;
        take_index(&piece.a, index);
        take_index(&piece.b, index);
        take_index(&piece.c, index);
        take_index(&piece.out, index);
        MPSX_TRY(split_to_rank(plan, &piece, dtype, rank));
    }
    return MPSX_OK;
}

static mpsx_status plan_dense(mpsx_metal_plan *plan, const mpsx_matmul_command *product) {
    mpsx_dtype dtype = source_dtype(product);
    bool is_half = dtype != MPSX_FLOAT32;
    MPSX_METAL_DECLINE_UNLESS(mpsx_metal_takes_product(product));
    /* With one row, the M1 loses the addend on macOS 26. */
    MPSX_METAL_DECLINE_UNLESS(product->m > 1 || !mpsx_metal_has_addend(product));
    /* A half-precision matrix-vector path aborts, and nobody knows on what. */
    MPSX_METAL_DECLINE_UNLESS(!is_half || (product->m > 1 && product->n > 1));

    /* Half types above rank 2 vary from run to run on the M5. */
    int32_t rank = is_half ? 2 : MPSX_METAL_MAX_RANK;
    int64_t pieces = 1, batch = 1;
    for (int32_t axis = 0; axis < product->out.rank - 2; axis++) {
        *(axis < product->out.rank - rank ? &pieces : &batch) *= product->out.shape[axis];
    }
    MPSX_METAL_DECLINE_UNLESS(pieces <= MAX_PIECES && batch <= MAX_BATCH);
    return split_to_rank(plan, product, dtype, rank);
}

/* `shape` is where the view's new shape is kept. */
static void take_range(mpsx_view *view, int32_t axis, int64_t first, int64_t length,
                       int64_t *shape) {
    if (view->memory != NULL) {
        view->shape = memcpy(shape, view->shape, (size_t)view->rank * sizeof *shape);
        view->offset += first * view->strides[axis] * mpsx_item_size(view->dtype);
        shape[axis] = length;
    }
}

/* A call cannot be cut once it is made, so a long product is halved until each call fits a command
 * buffer: along its batches, and then along its rows. */
static mpsx_status plan_in_halves(mpsx_metal_plan *plan, const mpsx_matmul_command *product) {
    if (mpsx_metal_product_cost(product) <= plan->device->budget) {
        plan->slots_taken = 0;
        return product->b_codebook != NULL ? mpsx_metal_plan_quantized_matmul(plan, product)
                                           : plan_dense(plan, product);
    }
    int32_t axis = 0, rows = product->out.rank - 2;
    while (axis < rows && product->out.shape[axis] == 1) {
        axis++;
    }
    int64_t length = product->out.shape[axis];
    int64_t unit = axis == rows ? MPSX_METAL_MIN_SIDE_TO_REPACK : 1;
    int64_t cuts[] = {0, length / (2 * unit) * unit, length};
    MPSX_METAL_DECLINE_UNLESS(cuts[1] > 0 && product->a_codebook == NULL);
    MPSX_METAL_DECLINE_UNLESS(axis == rows || product->b_codebook == NULL);
    for (int32_t i = 0; i < 2; i++) {
        mpsx_matmul_command half = *product;
        mpsx_view *views[] = {&half.a, &half.c, &half.out, &half.b};
        int64_t shapes[MPSX_COUNT_OF(views)][MPSX_MAX_RANK];
        for (int32_t j = 0; j < (axis == rows ? 3 : 4); j++) {
            take_range(views[j], axis, cuts[i], cuts[i + 1] - cuts[i], shapes[j]);
        }
        half.m = half.out.shape[rows];
        MPSX_TRY(plan_in_halves(plan, &half));
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_plan_matmul(mpsx_metal_plan *plan, const mpsx_command *command) {
    return plan_in_halves(plan, &command->matmul);
}

MPSX_MACOS_15_END

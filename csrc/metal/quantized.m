/* MPSNDArrayQuantizedMatrixMultiplication and the three dequantizers. */
#include <stdio.h>

#include "metal/apple.h"

/* Staging an extra array this small costs no more than its launch. */
#define SMALL_EXTRA_BYTES (16 << 10)

/* One side's share of a key. */
typedef struct {
    char text[80];
} form;

MPSX_MACOS_15_BEGIN

static bool is_present(const mpsx_blocked_view *extra) {
    return extra->view.memory != NULL;
}

/* The array whose dtype MPS dequantizes to, and whose blocks all the extras must share. */
static const mpsx_blocked_view *leading_extra(const mpsx_codebook *codebook) {
    return codebook->scheme == MPSX_SCHEME_LUT ? &codebook->table : &codebook->scale;
}

/* MPS has no block size: it divides the lengths, so there can be no short last block. */
static bool has_whole_blocks(const mpsx_view *codes, const mpsx_blocked_view *extra,
                             const mpsx_blocked_view *leader) {
    for (int32_t axis = 0; axis < codes->rank; axis++) {
        int64_t count = extra->view.shape[axis];
        if (count != leader->view.shape[axis] ||
            (count > 1 && count * extra->block[axis] != codes->shape[axis])) {
            return false;
        }
    }
    return true;
}

static bool is_cheap(const mpsx_metal_operand *extra) {
    return !extra->staged || mpsx_metal_kernel_bytes(extra) <= SMALL_EXTRA_BYTES;
}

static mpsx_status add_extra(mpsx_metal_call *call, const mpsx_metal_operand *codes,
                             const mpsx_view *view, mpsx_dtype dtype, bool transposed) {
    mpsx_metal_operand *extra = &call->sources[call->source_count++];
    MPSX_TRY(mpsx_metal_operand_of(view, extra));
    MPSX_TRY(mpsx_metal_give_as(extra, dtype, transposed, MPSX_METAL_VECTOR_OFFSET));
    /* A quantized product must never hold anything like its dequantized weight. */
    MPSX_METAL_DECLINE_UNLESS(is_cheap(extra) ||
                              mpsx_metal_kernel_bytes(extra) <= mpsx_metal_kernel_bytes(codes));
    return MPSX_OK;
}

/* The table has the blocks' axes, then the entries', then for vectors the components'. */
static mpsx_status add_table(mpsx_metal_call *call, const mpsx_metal_operand *codes,
                             const mpsx_codebook *codebook, mpsx_dtype dtype) {
    MPSX_METAL_DECLINE_UNLESS(!is_present(&codebook->scale));
    mpsx_view table = codebook->table.view;
    int64_t shape[MPSX_METAL_MAX_RANK + 2], strides[MPSX_METAL_MAX_RANK + 2];
    memcpy(shape, table.shape, (size_t)table.rank * sizeof *shape);
    memcpy(strides, table.strides, (size_t)table.rank * sizeof *strides);
    shape[table.rank] = INT64_C(1) << mpsx_bits(codes->dtype);
    strides[table.rank++] = codebook->entry_stride;
    if (codebook->vector_length > 1) {
        shape[table.rank] = codebook->vector_length;
        strides[table.rank++] = codebook->component_stride;
    }
    table.shape = shape;
    table.strides = strides;
    return add_extra(call, codes, &table, dtype, false);
}

static mpsx_status add_affine_extras(mpsx_metal_call *call, const mpsx_metal_operand *codes,
                                     const mpsx_codebook *codebook, mpsx_dtype dtype) {
    mpsx_view view = mpsx_metal_view_of(codes);
    const mpsx_blocked_view *zero_point = &codebook->zero_point;
    if (is_present(zero_point)) {
        MPSX_METAL_DECLINE_UNLESS(codebook->code_offset == 0);
        MPSX_METAL_DECLINE_UNLESS(zero_point->view.dtype == codes->dtype);
    }
    const mpsx_blocked_view *extras[] = {&codebook->scale, zero_point, &codebook->min_value};
    for (size_t i = 0; i < MPSX_COUNT_OF(extras); i++) {
        if (is_present(extras[i])) {
            MPSX_METAL_DECLINE_UNLESS(has_whole_blocks(&view, extras[i], &codebook->scale));
            MPSX_TRY(add_extra(call, codes, &extras[i]->view,
                               extras[i] == zero_point ? codes->dtype : dtype, codes->transposed));
        }
    }
    return MPSX_OK;
}

/* Such as "u4T:sm.f32:32x1". Block sizes are in it since a check of one says little of another. */
static void write_form(const mpsx_metal_operand *codes, const mpsx_codebook *codebook,
                       const mpsx_metal_codes *recipe, mpsx_dtype dtype, form *result) {
    char scheme[40] = "lut";
    if (recipe->is_vector) {
        snprintf(scheme, sizeof scheme, "lut%lld@%d", (long long)codebook->vector_length,
                 codebook->vector_axis);
    } else if (recipe->scheme == MPSX_SCHEME_AFFINE) {
        snprintf(scheme, sizeof scheme, "s%s%s%s", recipe->implicit_zero_point ? "i" : "",
                 recipe->has_zero_point ? "z" : "", recipe->has_min_value ? "m" : "");
    }
    snprintf(result->text, sizeof result->text, "%s%s:%s.%s", mpsx_metal_dtype_name(recipe->dtype),
             codes->transposed ? "T" : "", scheme, mpsx_metal_dtype_name(dtype));
    const mpsx_blocked_view *leader = leading_extra(codebook);
    for (int32_t axis = 0; axis < codes->rank; axis++) {
        char block[24] = "*";
        if (leader->view.shape[axis] > 1) {
            snprintf(block, sizeof block, "%lld", (long long)leader->block[axis]);
        }
        size_t used = strlen(result->text);
        snprintf(result->text + used, sizeof result->text - used, "%s%s", axis == 0 ? ":" : "x",
                 block);
    }
}

/* Sets a source up as codes that dequantize to `dtype`, and appends their extras to the call. */
static mpsx_status add_codes(mpsx_metal_call *call, mpsx_metal_operand *codes,
                             const mpsx_codebook *codebook, mpsx_dtype dtype,
                             mpsx_metal_codes *recipe, form *result) {
    bool is_vector = codebook->vector_length > 1;
    if (codebook->code_offset != 0) {
        codes->dtype = MPSX_INT4; /* MPS calls nibbles that hold their value + 8 signed */
    }
    *recipe = (mpsx_metal_codes){
        .scheme = codebook->scheme,
        .dtype = codes->dtype,
        .has_zero_point = is_present(&codebook->zero_point),
        .has_min_value = is_present(&codebook->min_value),
        .implicit_zero_point = codebook->code_offset != 0,
        .is_vector = is_vector,
        .vector_dimension =
            is_vector ? mpsx_metal_dimension(codes->rank, codebook->vector_axis) : 0,
    };
    MPSX_TRY(mpsx_metal_give_in_place(codes, mpsx_metal_lies_transposed(codes)));
    if (codebook->scheme == MPSX_SCHEME_LUT) {
        mpsx_view view = mpsx_metal_view_of(codes);
        MPSX_METAL_DECLINE_UNLESS(has_whole_blocks(&view, &codebook->table, &codebook->table));
        MPSX_TRY(add_table(call, codes, codebook, dtype));
    } else {
        MPSX_TRY(add_affine_extras(call, codes, codebook, dtype));
    }
    write_form(codes, codebook, recipe, dtype, result);
    return MPSX_OK;
}

/* The dtype that a side comes to with at most one rounding. Adding a minimum would be a second. */
static mpsx_dtype natural_dtype(const mpsx_view *view, const mpsx_codebook *codebook) {
    if (codebook == NULL) {
        return view->dtype;
    }
    return is_present(&codebook->min_value) ? MPSX_FLOAT32 : leading_extra(codebook)->view.dtype;
}

static bool is_affine(const mpsx_codebook *codebook) {
    return codebook != NULL && codebook->scheme == MPSX_SCHEME_AFFINE;
}

/* MPS dequantizes to its scales' dtype, which rounds the weights. So unless they are exact in it,
 * or the product may be rough, every float goes in as float32. So it does for a matrix-vector
 * product, which has aborted in float16. */
static mpsx_dtype product_dtype(const mpsx_matmul_command *product, mpsx_dtype out_dtype) {
    mpsx_dtype dtype = natural_dtype(&product->a, product->a_codebook);
    if (dtype != natural_dtype(&product->b, product->b_codebook) || product->m == 1 ||
        product->n == 1) {
        return MPSX_FLOAT32;
    }
    bool is_rounded = is_affine(product->a_codebook) || is_affine(product->b_codebook);
    if (is_rounded && product->precision == MPSX_PRECISION_EXACT) {
        return MPSX_FLOAT32;
    }
    return dtype == out_dtype || dtype == MPSX_FLOAT16 ? dtype : MPSX_FLOAT32;
}

mpsx_status mpsx_metal_plan_quantized_matmul(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_matmul_command *product = &command->matmul;
    MPSX_METAL_DECLINE_UNLESS(product->out.rank == 2 && mpsx_metal_takes_product(product));
    MPSX_METAL_DECLINE_UNLESS(product->alpha == 1);
    mpsx_metal_call call = {.recipe.kind = MPSX_METAL_QUANTIZED_MATMUL, .source_count = 2};

    /* The kernel has no addend, so that is added to a float32 product afterwards. */
    mpsx_metal_operand addend;
    mpsx_dtype out_dtype = product->out.dtype;
    if (mpsx_metal_has_addend(product)) {
        MPSX_METAL_DECLINE_UNLESS(product->beta == 1);
        MPSX_TRY(mpsx_metal_operand_of(&product->c, &addend));
        call.addend = &addend;
        out_dtype = MPSX_FLOAT32;
    }
    mpsx_dtype dtype = product_dtype(product, out_dtype);
    if (out_dtype != dtype) {
        out_dtype = MPSX_FLOAT32;
    }

    mpsx_metal_operand *a = &call.sources[0], *b = &call.sources[1];
    MPSX_TRY(mpsx_metal_operand_of(&product->a, a));
    MPSX_TRY(mpsx_metal_operand_of(&product->b, b));
    MPSX_TRY(mpsx_metal_operand_of(&product->out, &call.out));
    MPSX_TRY(mpsx_metal_give_as(&call.out, out_dtype, false, MPSX_METAL_VECTOR_OFFSET));
    form left, right;
    if (product->a_codebook != NULL) {
        MPSX_TRY(add_codes(&call, a, product->a_codebook, dtype, &call.recipe.left, &left));
    } else {
        MPSX_TRY(mpsx_metal_give_as(a, dtype, false, MPSX_METAL_VECTOR_OFFSET));
        snprintf(left.text, sizeof left.text, "%s", mpsx_metal_dtype_name(dtype));
    }
    MPSX_TRY(add_codes(&call, b, product->b_codebook, dtype, &call.recipe.right, &right));
    /* Few rows read the weight once, and widening its scales would move about as many bytes. */
    for (int32_t i = 2; i < call.source_count && product->m < MPSX_METAL_MIN_SIDE_TO_REPACK; i++) {
        MPSX_METAL_DECLINE_UNLESS(is_cheap(&call.sources[i]));
    }
    MPSX_TRY(mpsx_metal_claim(plan, &call.key, call.recipe.kind, "%s,%s>%s%s", left.text,
                              right.text, mpsx_metal_dtype_name(out_dtype),
                              product->m == 1 ? ":row" : ""));
    return mpsx_metal_plan_call(plan, &call);
}

mpsx_status mpsx_metal_plan_dequantize(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_dequantize_command *job = &command->dequantize;
    const mpsx_codebook *codebook = job->codebook;
    mpsx_metal_call call = {.source_count = 1};
    mpsx_dtype dtype = job->out.dtype;
    if (is_affine(codebook)) {
        MPSX_METAL_DECLINE_UNLESS(mpsx_is_4bit(job->codes.dtype));
        call.recipe.kind = MPSX_METAL_AFFINE_DEQUANTIZE;
        if (natural_dtype(&job->codes, codebook) != dtype) {
            dtype = MPSX_FLOAT32;
        }
    } else {
        call.recipe.kind = codebook->vector_length > 1 ? MPSX_METAL_VECTOR_LUT_DEQUANTIZE
                                                       : MPSX_METAL_LUT_DEQUANTIZE;
    }
    form codes;
    MPSX_TRY(mpsx_metal_operand_of(&job->codes, &call.sources[0]));
    MPSX_TRY(mpsx_metal_operand_of(&job->out, &call.out));
    MPSX_TRY(mpsx_metal_give_as(&call.out, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(add_codes(&call, &call.sources[0], codebook, dtype, &call.recipe.left, &codes));
    MPSX_TRY(mpsx_metal_claim(plan, &call.key, call.recipe.kind, "%s>%s", codes.text,
                              mpsx_metal_dtype_name(dtype)));
    return mpsx_metal_plan_call(plan, &call);
}

MPSX_MACOS_15_END

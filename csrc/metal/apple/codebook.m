#include "metal/apple/codebook.h"

#include <stdio.h>

/* Staging an extra array this small costs no more than its launch. */
#define SMALL_EXTRA_BYTES (16 << 10)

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

bool mpsx_metal_is_cheap(const mpsx_metal_operand *extra) {
    return !extra->staged || mpsx_metal_kernel_bytes(extra) <= SMALL_EXTRA_BYTES;
}

static mpsx_status add_extra(mpsx_metal_call *call, const mpsx_metal_operand *codes,
                             const mpsx_view *view, mpsx_dtype dtype, bool transposed) {
    mpsx_metal_operand *extra = &call->sources[call->source_count++];
    MPSX_TRY(mpsx_metal_operand_of(view, extra));
    MPSX_TRY(mpsx_metal_give_as(extra, dtype, transposed, MPSX_METAL_VECTOR_OFFSET));
    /* A quantized product must never hold anything like its dequantized weight. */
    MPSX_METAL_DECLINE_UNLESS(mpsx_metal_is_cheap(extra) ||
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

/* Such as "u4T:sm.f32:32x1". It has the block sizes, since one may work where another fails. */
static void write_form(const mpsx_metal_operand *codes, const mpsx_codebook *codebook,
                       const mpsx_metal_codes *recipe, mpsx_dtype dtype, mpsx_metal_form *result) {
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

mpsx_status mpsx_metal_add_codes(mpsx_metal_call *call, mpsx_metal_operand *codes,
                                 const mpsx_codebook *codebook, mpsx_dtype dtype,
                                 mpsx_metal_codes *recipe, mpsx_metal_form *result) {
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

mpsx_dtype mpsx_metal_natural_dtype(const mpsx_view *view, const mpsx_codebook *codebook) {
    if (codebook == NULL) {
        return view->dtype;
    }
    return is_present(&codebook->min_value) ? MPSX_FLOAT32 : leading_extra(codebook)->view.dtype;
}

MPSX_MACOS_15_END

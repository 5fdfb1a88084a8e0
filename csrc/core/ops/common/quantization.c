#include "core/ops/common/quantization.h"

#include <inttypes.h>

#include "core/base/system.h"
#include "core/ops/common/call.h"

static const char *const role_names[] = {
    [MPSX_SCALE] = "scale",
    [MPSX_ZERO_POINT] = "zero_point",
    [MPSX_MIN_VALUE] = "min_value",
    [MPSX_TABLE] = "table",
};

static mpsx_status check_flags(const mpsx_quantization *given) {
    bool is_affine = given->scheme == MPSX_SCHEME_AFFINE;
    if (is_affine && (given->has_scale || given->has_vector_axis)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "has_scale and a vector axis are for a LUT");
    }
    if (!is_affine &&
        (given->has_zero_point || given->has_min_value || given->implicit_zero_point)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a LUT has no zero point or minimum");
    }
    if (given->implicit_zero_point && given->dtype != MPSX_INT4) {
        return mpsx_fail(MPSX_ERROR_VALUE, "implicit_zero_point is for int4 codes, not %s",
                         mpsx_dtype_name(given->dtype));
    }
    return MPSX_OK;
}

mpsx_status mpsx_take_quantization(const mpsx_quantization *given, mpsx_quantization *taken) {
    if (given == NULL || given->scheme == MPSX_SCHEME_NONE) {
        *taken = (mpsx_quantization){.scheme = MPSX_SCHEME_NONE};
        return MPSX_OK;
    }
    if (given->scheme != MPSX_SCHEME_AFFINE && given->scheme != MPSX_SCHEME_LUT) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_scheme", given->scheme);
    }
    MPSX_TRY(mpsx_check_dtype(given->dtype));
    if (mpsx_bits(given->dtype) > 8 || given->dtype == MPSX_BOOL) {
        return mpsx_fail(MPSX_ERROR_TYPE, "codes must be int4, uint4, int8 or uint8, not %s",
                         mpsx_dtype_name(given->dtype));
    }
    MPSX_TRY(check_flags(given));
    MPSX_TRY(mpsx_check_rank(given->block_rank));
    for (int32_t axis = 0; axis < given->block_rank; axis++) {
        if (given->block_shape[axis] < 1 || given->block_shape[axis] > MPSX_MAX_ARRAY_SIZE) {
            return mpsx_fail(MPSX_ERROR_VALUE, "block_shape %s must have lengths from 1 to 2^44",
                             mpsx_shape_text(given->block_rank, given->block_shape).text);
        }
    }
    *taken = *given;
    return MPSX_OK;
}

mpsx_status mpsx_check_precision(mpsx_precision precision) {
    if (precision != MPSX_PRECISION_EXACT && precision != MPSX_PRECISION_FAST) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_precision", precision);
    }
    return MPSX_OK;
}

/* The extras that follow the codes, in order. */
typedef struct {
    int32_t count;
    mpsx_extra_role roles[MPSX_MAX_EXTRAS];
} extra_list;

static extra_list list_extras(const mpsx_quantization *quantization) {
    if (quantization->scheme == MPSX_SCHEME_NONE) {
        return (extra_list){0};
    }
    if (quantization->scheme == MPSX_SCHEME_LUT) {
        return (extra_list){1 + quantization->has_scale, {MPSX_TABLE, MPSX_SCALE}};
    }
    extra_list extras = {1, {MPSX_SCALE}};
    if (quantization->has_zero_point) {
        extras.roles[extras.count++] = MPSX_ZERO_POINT;
    }
    if (quantization->has_min_value) {
        extras.roles[extras.count++] = MPSX_MIN_VALUE;
    }
    return extras;
}

int32_t mpsx_count_extras(const mpsx_quantization *quantization) {
    return list_extras(quantization).count;
}

mpsx_status mpsx_check_array_count(const mpsx_quantization *quantization, int32_t count) {
    extra_list extras = list_extras(quantization);
    if (count == 1 + extras.count) {
        return MPSX_OK;
    }
    char names[64] = "q";
    for (int32_t i = 0; i < extras.count; i++) {
        strcat(strcat(names, ", "), role_names[extras.roles[i]]);
    }
    return mpsx_fail(MPSX_ERROR_TYPE, "takes %" PRId32 " sources (%s), not %" PRId32,
                     1 + extras.count, names, count);
}

/* Takes the axes of entries and components off a table, and gives it the rank of the codes. */
static mpsx_status load_table(mpsx_tensor *tensor, const mpsx_quantization *quantization,
                              mpsx_layout *table) {
    const mpsx_layout *codes = &tensor->values;
    int64_t entries = INT64_C(1) << mpsx_bits(codes->dtype);
    int32_t entry_axis = table->rank - 1 - quantization->has_vector_axis;
    if (entry_axis < 0 || entry_axis > codes->rank || table->shape[entry_axis] != entries) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "the table has shape %s, but %s codes of shape %s need (..., %" PRId64
                         "%s), with a leading axis for each of theirs or none",
                         mpsx_shape_text(table->rank, table->shape).text,
                         mpsx_dtype_name(quantization->dtype),
                         mpsx_shape_text(codes->rank, codes->shape).text, entries,
                         quantization->has_vector_axis ? ", V" : "");
    }
    tensor->entry_stride = table->strides[entry_axis];
    if (quantization->has_vector_axis) {
        MPSX_TRY(mpsx_check_axis(quantization->vector_axis, codes->rank, codes->shape));
        int32_t axis = mpsx_axis_from_start(quantization->vector_axis, codes->rank);
        int64_t length = table->shape[entry_axis + 1];
        MPSX_TRY(mpsx_check_shape(2, (int64_t[]){mpsx_max(mpsx_layout_size(codes), 1), length}));
        MPSX_TRY(mpsx_check_shape(2, (int64_t[]){codes->shape[axis], length}));
        tensor->vector_axis = length == 1 ? 0 : axis;
        tensor->vector_length = length;
        tensor->component_stride = table->strides[entry_axis + 1];
    }
    table->rank = entry_axis;
    while (table->rank < codes->rank) {
        mpsx_insert_axis(table, 0);
    }
    return MPSX_OK;
}

/* The block length if `count` entries cover `length` codes, or 0 if they cannot. `declared` is the
 * descriptor's block length, or 0 where blocks must divide the axis evenly. */
static int64_t find_block(int64_t length, int64_t count, int64_t declared) {
    if (length == 0 || count == length) {
        return 1;
    }
    if (count <= 1) {
        return count * length;
    }
    if (declared == 0) {
        return length % count == 0 ? length / count : 0;
    }
    return mpsx_divide_up(length, declared) == count ? declared : 0;
}

/* Returns an extra that does not fit, or NULL. */
static const mpsx_extra *find_blocks(mpsx_tensor *tensor, const mpsx_quantization *quantization,
                                     bool transposed) {
    const mpsx_layout *codes = &tensor->values;
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        mpsx_extra *extra = &tensor->extras[i];
        if (extra->layout.rank != codes->rank) {
            return extra;
        }
        for (int32_t axis = 0; axis < codes->rank; axis++) {
            bool is_swapped = transposed && axis >= codes->rank - 2;
            int32_t place = is_swapped ? 2 * codes->rank - 3 - axis : axis;
            int64_t declared = quantization->block_rank > 0 ? quantization->block_shape[place] : 0;
            extra->block[axis] =
                find_block(codes->shape[axis], extra->layout.shape[axis], declared);
            if (extra->block[axis] == 0) {
                return extra;
            }
        }
    }
    return NULL;
}

static mpsx_status load_blocks(mpsx_tensor *tensor, const mpsx_quantization *quantization,
                               const char *name) {
    const mpsx_layout *codes = &tensor->values;
    int32_t block_rank = quantization->block_rank;
    if (block_rank > 0 && block_rank != codes->rank) {
        return mpsx_fail(MPSX_ERROR_VALUE, "block_shape %s must have the rank of %s, of shape %s",
                         mpsx_shape_text(block_rank, quantization->block_shape).text, name,
                         mpsx_shape_text(codes->rank, codes->shape).text);
    }
    const mpsx_extra *misfit = find_blocks(tensor, quantization, false);
    if (misfit == NULL || (block_rank >= 2 && find_blocks(tensor, quantization, true) == NULL)) {
        return MPSX_OK;
    }
    return mpsx_fail(
        MPSX_ERROR_VALUE, "%s has %s blocks, which do not fit %s of shape %s: %s%s",
        role_names[misfit->role], mpsx_shape_text(misfit->layout.rank, misfit->layout.shape).text,
        name, mpsx_shape_text(codes->rank, codes->shape).text,
        block_rank > 0 ? "it needs one entry for each block of "
                       : "it needs the same rank, and lengths that divide evenly "
                         "unless the descriptor has a block_shape",
        block_rank > 0 ? mpsx_shape_text(block_rank, quantization->block_shape).text : "");
}

static mpsx_status check_code_dtype(const mpsx_quantization *quantization, const mpsx_view *view,
                                    const char *name) {
    bool is_offset = quantization->implicit_zero_point && view->dtype == MPSX_UINT4;
    if (view->dtype != quantization->dtype && !is_offset) {
        return mpsx_fail(MPSX_ERROR_TYPE, "%s must be %s, as its descriptor says, not %s", name,
                         mpsx_dtype_name(quantization->dtype), mpsx_dtype_name(view->dtype));
    }
    return MPSX_OK;
}

mpsx_status mpsx_tensor_load(mpsx_tensor *tensor, const mpsx_quantization *quantization,
                             const mpsx_array *values, mpsx_array *const *extras,
                             const char *name) {
    mpsx_tensor_load_floats(tensor, &values->view);
    if (quantization->scheme == MPSX_SCHEME_NONE) {
        return mpsx_check_floats(&values->view, name);
    }
    MPSX_TRY(check_code_dtype(quantization, &values->view, name));
    if (quantization->scheme == MPSX_SCHEME_LUT || quantization->implicit_zero_point) {
        tensor->values.dtype = mpsx_is_4bit(quantization->dtype) ? MPSX_UINT4 : MPSX_UINT8;
    }
    tensor->float_dtype = extras[0]->view.dtype;
    tensor->scheme = quantization->scheme;
    tensor->code_offset = quantization->implicit_zero_point ? 8 : 0;
    tensor->entry_stride = tensor->component_stride = 0;

    extra_list listed = list_extras(quantization);
    tensor->extra_count = listed.count;
    for (int32_t i = 0; i < listed.count; i++) {
        const mpsx_view *view = &extras[i]->view;
        mpsx_extra_role role = listed.roles[i];
        MPSX_TRY(role == MPSX_ZERO_POINT ? check_code_dtype(quantization, view, role_names[role])
                                         : mpsx_check_floats(view, role_names[role]));
        mpsx_extra *extra = &tensor->extras[i];
        extra->role = role;
        mpsx_layout_load(&extra->layout, view);
        if (role == MPSX_TABLE) {
            MPSX_TRY(load_table(tensor, quantization, &extra->layout));
        }
    }
    return load_blocks(tensor, quantization, name);
}

mpsx_status mpsx_tensor_load_weight(mpsx_tensor *tensor, const mpsx_weight *weight) {
    MPSX_REQUIRE(weight);
    MPSX_REQUIRE(weight->arrays);
    mpsx_quantization quantization;
    MPSX_TRY(mpsx_take_quantization(weight->quantization, &quantization));
    MPSX_TRY(mpsx_check_array_count(&quantization, weight->array_count));
    mpsx_array *const *arrays = weight->arrays;
    for (int32_t i = 0; i < weight->array_count; i++) {
        MPSX_REQUIRE(arrays[i]);
        if (arrays[i]->device != arrays[0]->device) {
            return mpsx_fail(MPSX_ERROR_VALUE, "the codes are on device %s, but an extra is on %s",
                             arrays[0]->device->id, arrays[i]->device->id);
        }
    }
    return mpsx_tensor_load(tensor, &quantization, arrays[0], arrays + 1, "the weight");
}

mpsx_status mpsx_tensor_load_matrix(mpsx_tensor *tensor, const mpsx_weight *weight) {
    MPSX_TRY(mpsx_tensor_load_weight(tensor, weight));
    if (tensor->values.rank != 2) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the weight must be a matrix, but has shape %s",
                         mpsx_view_shape_text(&weight->arrays[0]->view).text);
    }
    return MPSX_OK;
}

mpsx_status mpsx_weight_describe(const mpsx_weight *weight, mpsx_descriptor *descriptor) {
    MPSX_REQUIRE(descriptor);
    mpsx_tensor tensor;
    MPSX_TRY(mpsx_tensor_load_weight(&tensor, weight));
    mpsx_tensor_describe(&tensor, descriptor);
    return MPSX_OK;
}

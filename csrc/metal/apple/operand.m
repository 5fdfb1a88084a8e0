/* Brings views into the forms that MPS takes, and wraps them as MPSNDArrays. */
#include "metal/apple/apple.h"
#include "metal/base/dispatch.h"
#include "metal/base/memory.h"

#define MAX_ARRAY_BYTES INT32_MAX

/* The axis that lies at `position` in memory. */
static int32_t stored_axis(int32_t rank, bool transposed, int32_t position) {
    return transposed && position >= rank - 2 ? 2 * rank - 3 - position : position;
}

static bool is_packed(const mpsx_view *view, bool transposed) {
    int64_t stride = 1;
    for (int32_t position = view->rank - 1; position >= 0; position--) {
        int32_t axis = stored_axis(view->rank, transposed, position);
        if (view->shape[axis] > 1 && view->strides[axis] != stride) {
            return false;
        }
        stride *= view->shape[axis];
    }
    return true;
}

static void set_packed_strides(mpsx_metal_operand *operand) {
    int64_t stride = 1;
    for (int32_t position = operand->rank - 1; position >= 0; position--) {
        int32_t axis = stored_axis(operand->rank, operand->transposed, position);
        operand->strides[axis] = stride;
        stride *= operand->shape[axis];
    }
}

static mpsx_status describe(const mpsx_view *view, int32_t rank, const int64_t *shape,
                            mpsx_metal_operand *operand) {
    MPSX_METAL_DECLINE_UNLESS(rank >= 1 && rank <= MPSX_METAL_MAX_RANK);
    *operand = (mpsx_metal_operand){
        .memory = view->memory, .offset = view->offset, .dtype = view->dtype, .rank = rank};
    memcpy(operand->shape, shape, (size_t)rank * sizeof *shape);
    return MPSX_OK;
}

mpsx_status mpsx_metal_operand_of(const mpsx_view *view, mpsx_metal_operand *operand) {
    MPSX_TRY(describe(view, view->rank, view->shape, operand));
    memcpy(operand->strides, view->strides, (size_t)view->rank * sizeof *view->strides);
    return MPSX_OK;
}

mpsx_status mpsx_metal_fold(const mpsx_view *view, int32_t rank, const int64_t *shape,
                            mpsx_metal_operand *operand) {
    MPSX_METAL_DECLINE_UNLESS(is_packed(view, false));
    MPSX_TRY(describe(view, rank, shape, operand));
    set_packed_strides(operand);
    return MPSX_OK;
}

mpsx_view mpsx_metal_view_of(const mpsx_metal_operand *operand) {
    return (mpsx_view){.memory = operand->memory,
                       .offset = operand->offset,
                       .dtype = operand->dtype,
                       .rank = operand->rank,
                       .shape = operand->shape,
                       .strides = operand->strides};
}

int64_t mpsx_metal_kernel_bytes(const mpsx_metal_operand *operand) {
    mpsx_view view = mpsx_metal_view_of(operand);
    return mpsx_view_size(&view) * mpsx_bits(operand->kernel_dtype) / 8;
}

bool mpsx_metal_lies_transposed(const mpsx_metal_operand *operand) {
    mpsx_view view = mpsx_metal_view_of(operand);
    return view.rank >= 2 && !is_packed(&view, false) && is_packed(&view, true);
}

mpsx_status mpsx_metal_give_as(mpsx_metal_operand *operand, mpsx_dtype dtype, bool transposed,
                               mpsx_metal_alignment alignment) {
    mpsx_view view = mpsx_metal_view_of(operand);
    operand->kernel_dtype = dtype;
    operand->transposed = transposed;
    operand->staged = dtype != view.dtype || !is_packed(&view, transposed) ||
                      (uintptr_t)mpsx_view_address(&view) % alignment != 0;
    MPSX_METAL_DECLINE_UNLESS(mpsx_bits(dtype) < 64 && dtype != MPSX_BOOL);
    MPSX_METAL_DECLINE_UNLESS(mpsx_view_size(&view) <= INT32_MAX);
    MPSX_METAL_DECLINE_UNLESS(mpsx_metal_kernel_bytes(operand) <= MAX_ARRAY_BYTES);
    if (mpsx_is_4bit(dtype)) {
        int64_t row_length = view.shape[stored_axis(view.rank, transposed, view.rank - 1)];
        MPSX_METAL_DECLINE_UNLESS(!operand->staged && row_length % 2 == 0);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_give_in_place(mpsx_metal_operand *operand, bool transposed) {
    MPSX_TRY(mpsx_metal_give_as(operand, operand->dtype, transposed, MPSX_METAL_VECTOR_OFFSET));
    MPSX_METAL_DECLINE_UNLESS(!operand->staged);
    return MPSX_OK;
}

mpsx_status mpsx_metal_scratch_for(mpsx_metal_plan *plan, const mpsx_metal_operand *operand,
                                   mpsx_metal_operand *scratch) {
    *scratch = *operand;
    scratch->offset = 0;
    scratch->dtype = operand->kernel_dtype;
    scratch->staged = false;
    set_packed_strides(scratch);
    return mpsx_metal_take_scratch(plan, mpsx_metal_kernel_bytes(operand), &scratch->memory);
}

mpsx_status mpsx_metal_plan_move(mpsx_metal_plan *plan, const mpsx_metal_operand *source,
                                 const mpsx_metal_operand *addend, const mpsx_metal_operand *out) {
    mpsx_view from = mpsx_metal_view_of(source), to = mpsx_metal_view_of(out);
    mpsx_command command = {.op = MPSX_OP_COPY, .copy = {.source = from, .out = to}};
    mpsx_view terms[] = {from, addend != NULL ? mpsx_metal_view_of(addend) : from};
    mpsx_node sum[] = {{MPSX_NODE_SOURCE, terms[0].dtype, 0, {0}},
                       {MPSX_NODE_SOURCE, terms[1].dtype, 0, {1}},
                       {MPSX_ADD, to.dtype, 2, {0, 1, 1}}};
    if (addend != NULL) {
        command.op = MPSX_OP_ELEMENTWISE;
        command.expression =
            (mpsx_expression_command){to, terms, sum, .source_count = 2, .node_count = 3};
    }
    return mpsx_metal_plan_portable(plan, &command);
}

mpsx_status mpsx_metal_stage(mpsx_metal_plan *plan, const mpsx_metal_operand *operand,
                             mpsx_metal_operand *scratch) {
    MPSX_TRY(mpsx_metal_scratch_for(plan, operand, scratch));
    return mpsx_metal_plan_move(plan, operand, NULL, scratch);
}

MPSX_MACOS_15_BEGIN

MPSDataType mpsx_metal_data_type(mpsx_dtype dtype) {
#define X(ID, name, bits, kind, type, key) [MPSX_##ID] = MPSDataType##type,
    const MPSDataType types[] = {MPSX_DTYPE_TABLE(X)};
#undef X
    return types[dtype];
}

const char *mpsx_metal_dtype_name(mpsx_dtype dtype) {
#define X(ID, name, bits, kind, type, key) [MPSX_##ID] = key,
    static const char *const keys[] = {MPSX_DTYPE_TABLE(X)};
#undef X
    return keys[dtype];
}

static MPSNDArray *new_array(const mpsx_metal_operand *operand) {
    int32_t rank = operand->rank;
    NSUInteger sizes[MPSX_METAL_MAX_RANK];
    for (int32_t position = 0; position < rank; position++) {
        int32_t axis = stored_axis(rank, operand->transposed, position);
        sizes[mpsx_metal_dimension(rank, position)] = (NSUInteger)operand->shape[axis];
    }
    MPSNDArrayDescriptor *descriptor =
        [MPSNDArrayDescriptor descriptorWithDataType:mpsx_metal_data_type(operand->kernel_dtype)
                                      dimensionCount:(NSUInteger)rank
                                      dimensionSizes:sizes];
    /* Without it MPS takes the rows of a wrapped buffer to be padded. */
    descriptor.preferPackedRows = YES;
    if (operand->transposed) {
        [descriptor transposeDimension:0 withDimension:1];
    }
    const mpsx_metal_memory *memory = operand->memory->state;
    return [[MPSNDArray alloc] initWithBuffer:memory->buffer
                                       offset:(NSUInteger)(memory->offset + operand->offset)
                                   descriptor:descriptor];
}

mpsx_status mpsx_metal_array(const mpsx_metal_operand *operand, MPSNDArray *__strong *array) {
    mpsx_metal_wrapper_key key = {.offset = operand->offset,
                                  .dtype = operand->kernel_dtype,
                                  .rank = operand->rank,
                                  .transposed = operand->transposed};
    memcpy(key.shape, operand->shape, (size_t)operand->rank * sizeof *key.shape);
    mpsx_metal_memory *memory = operand->memory->state;
    *array = mpsx_metal_find_wrapper(memory->wrappers, &key);
    if (*array != nil) {
        return MPSX_OK;
    }
    *array = new_array(operand);
    MPSX_METAL_DECLINE_UNLESS(*array != nil);
    return mpsx_metal_keep_wrapper(&memory->wrappers, &key, *array);
}

MPSX_MACOS_15_END

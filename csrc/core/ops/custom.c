/* CustomKernel, and the argument blocks that Apple defines for one. */
#include <inttypes.h>

#include "core/base/system.h"
#include "core/ir/target.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

enum { DEFAULT_THREADGROUP = 256, MAX_THREADGROUP = 1024, CHANNELS_PER_SLICE = 4 };

_Static_assert(sizeof(mpsx_custom_kernel_info) == 40, "Apple's layout");

typedef struct {
    void *function;
    void (*release)(void *context);
    void *context;
    mpsx_custom_value values[MPSX_MAX_SCALARS + 1];
    int32_t value_count;
    bool derives_info; /* and then the last value is filled in for each call */
    bool has_result, has_grid;
    mpsx_descriptor result;
    int64_t grid[3];
    int32_t threadgroup[3];
} parameters;

mpsx_integer_division mpsx_integer_division_find(uint16_t divisor) {
    if (divisor <= 1) {
        return (mpsx_integer_division){1, 1, 0, 0};
    }
    uint32_t shift = 15 + (32 - __builtin_clz(divisor - 1u));
    uint32_t quotient = (UINT32_C(1) << shift) / divisor;
    uint32_t shortfall = ((UINT32_C(1) << shift) % divisor << 16) / divisor;
    bool rounds_up = shortfall > quotient;
    return (mpsx_integer_division){
        .divisor = divisor,
        .recip = (uint16_t)(quotient + rounds_up),
        .addend = (uint16_t)(rounds_up ? shortfall - quotient : shortfall),
        .shift = (uint16_t)shift,
    };
}

/* Reads a shape as (N, H, W, C): leading axes make up N, and absent ones have length 1. */
static mpsx_status derive_info(const mpsx_call *call, int32_t rank, const int64_t *shape,
                               mpsx_custom_kernel_info *info) {
    const parameters *self = mpsx_parameters(call->kernel);
    int64_t channels = rank > 0 ? shape[rank - 1] : 1, width = rank > 1 ? shape[rank - 2] : 1;
    int64_t height = rank > 2 ? shape[rank - 3] : 1, batch = mpsx_shape_size(rank - 3, shape);
    if (mpsx_max(mpsx_max(channels, width), mpsx_max(height, batch)) > UINT16_MAX) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a CustomKernelInfo holds lengths up to 65535, so not shape %s",
                         mpsx_shape_text(rank, shape).text);
    }
    uint16_t slices = (uint16_t)mpsx_divide_up(channels, CHANNELS_PER_SLICE);
    const int32_t *threads = self->threadgroup;
    *info = (mpsx_custom_kernel_info){
        .clip_size = {(uint16_t)width, (uint16_t)height, slices, (uint16_t)batch},
        .destination_feature_channels = (uint16_t)channels,
        .dest_image_array_size = (uint16_t)batch,
        .source_image_count = (uint16_t)call->source_count,
        .threadgroup_size = (uint16_t)(threads[0] * threads[1] * threads[2]),
        .subbatch_stride = 1,
        .idiv = mpsx_integer_division_find(slices),
    };
    return MPSX_OK;
}

static mpsx_status count_groups(const parameters *self, int64_t result_size, uint32_t groups[3]) {
    static const int64_t most[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    const int64_t *grid = self->has_grid ? self->grid : (int64_t[]){result_size, 1, 1};
    for (int32_t axis = 0; axis < 3; axis++) {
        if (grid[axis] > most[axis] * self->threadgroup[axis]) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "a grid of %s threads is over the limit of %s threadgroups",
                             mpsx_shape_text(3, grid).text, mpsx_shape_text(3, most).text);
        }
        groups[axis] = (uint32_t)mpsx_divide_up(grid[axis], self->threadgroup[axis]);
    }
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    if (self->has_result) {
        *result = self->result;
        /* Its code fixes the type that it writes, so not even another float will do. */
        if (call->out != NULL && call->out->view.dtype != result->dtype) {
            return mpsx_fail(MPSX_ERROR_TYPE, "out must be %s, not %s",
                             mpsx_dtype_name(result->dtype),
                             mpsx_dtype_name(call->out->view.dtype));
        }
    } else if (call->out != NULL || call->source_count > 0) {
        mpsx_describe_like(call->out != NULL ? &call->out->view : mpsx_source(call, 0), result);
    } else {
        return mpsx_fail(MPSX_ERROR_VALUE, "with no source, it needs out or a result descriptor");
    }
    mpsx_custom_kernel_info info;
    if (self->derives_info) {
        MPSX_TRY(derive_info(call, result->rank, result->shape, &info));
    }
    uint32_t groups[3];
    return count_groups(self, mpsx_shape_size(result->rank, result->shape), groups);
}

static mpsx_layout contiguous_source(mpsx_lowering *lowering, const mpsx_array *array) {
    mpsx_layout source = mpsx_layout_of(array);
    if (array->size == 0) {
        /* An empty array has no memory that a device could bind. */
        source = mpsx_zeros(lowering->ir, source.dtype, source.rank, source.shape);
    } else if (!mpsx_is_contiguous(&array->view)) {
        mpsx_stage_source(lowering, &source, source.dtype);
    }
    return source;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    int32_t count = call->source_count;
    mpsx_layout arrays[MPSX_MAX_SOURCES + 1];
    for (int32_t i = 0; i < count; i++) {
        arrays[i] = contiguous_source(lowering, call->sources[i]);
    }
    mpsx_view out_view = mpsx_layout_view(out);
    if (!mpsx_is_contiguous(&out_view)) {
        mpsx_stage_out(lowering, out, out->dtype);
    }
    arrays[count] = *out;

    mpsx_custom_value values[MPSX_COUNT_OF(self->values)];
    memcpy(values, self->values, sizeof values);
    if (self->derives_info) {
        mpsx_custom_kernel_info info;
        derive_info(call, out->rank, out->shape, &info);
        memcpy(values[self->value_count - 1].bytes, &info, sizeof info);
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_CUSTOM);
    mpsx_view *views =
        mpsx_keep(lowering->ir, (mpsx_view[MPSX_MAX_SOURCES + 1]){0}, (count + 1) * sizeof *views);
    for (int32_t i = 0; views != NULL && i <= count; i++) {
        mpsx_add_operand(lowering->ir, command, &views[i], &arrays[i],
                         i < count ? MPSX_READ : MPSX_UPDATE);
    }
    command->custom = (mpsx_custom_command){
        .function = self->function,
        .arrays = views,
        .values = mpsx_keep(lowering->ir, values, self->value_count * sizeof *values),
        .array_count = count + 1,
        .value_count = self->value_count,
    };
    memcpy(command->custom.threadgroup, self->threadgroup, sizeof self->threadgroup);
    count_groups(self, call->out->size, command->custom.groups);
}

static void destroy(mpsx_kernel *kernel) {
    const parameters *self = mpsx_parameters(kernel);
    if (kernel->device->target->takes_source && !kernel->device->is_orphaned) {
        kernel->device->target->free_custom(kernel->device, self->function);
    }
    if (self->release != NULL) {
        self->release(self->context);
    }
}

static const mpsx_kernel_type type = {
    "CustomKernel", 0, MPSX_MAX_SOURCES, describe, lower, .updates_out = true, .destroy = destroy,
};

static mpsx_status take_values(const mpsx_custom *custom, parameters *self) {
    if (custom->scalar_count < 0 || custom->scalar_count > MPSX_MAX_SCALARS) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " scalars are outside the limit of 0 to %d",
                         custom->scalar_count, MPSX_MAX_SCALARS);
    }
    for (int32_t i = 0; i < custom->scalar_count; i++) {
        MPSX_REQUIRE(custom->scalars);
        const mpsx_scalar *scalar = &custom->scalars[i];
        mpsx_custom_value *value = &self->values[self->value_count++];
        MPSX_TRY(mpsx_scalar_store(scalar, scalar->dtype, value->bytes));
        value->size = mpsx_item_size(scalar->dtype);
    }
    if (custom->wants_info) {
        mpsx_custom_value *value = &self->values[self->value_count++];
        value->size = sizeof *custom->info;
        self->derives_info = custom->info == NULL;
        if (custom->info != NULL) {
            memcpy(value->bytes, custom->info, sizeof *custom->info);
        }
    }
    return MPSX_OK;
}

static mpsx_status take_launch_shape(const mpsx_custom *custom, parameters *self) {
    const int64_t *grid = custom->grid;
    int64_t threads[] = {custom->threadgroup[0], custom->threadgroup[1], custom->threadgroup[2]};
    if (threads[0] == 0 && threads[1] == 0 && threads[2] == 0) {
        memcpy(threads, (int64_t[]){DEFAULT_THREADGROUP, 1, 1}, sizeof threads);
    }
    self->has_grid = grid[0] != 0 || grid[1] != 0 || grid[2] != 0;
    int64_t total = 1;
    for (int32_t axis = 0; axis < 3; axis++) {
        total *= threads[axis];
        if (threads[axis] < 1 || total > MAX_THREADGROUP) {
            return mpsx_fail(MPSX_ERROR_VALUE, "threadgroup %s must have from 1 to %d threads",
                             mpsx_shape_text(3, threads).text, MAX_THREADGROUP);
        }
        if (self->has_grid && grid[axis] < 1) {
            return mpsx_fail(MPSX_ERROR_VALUE, "grid %s must have positive lengths",
                             mpsx_shape_text(3, grid).text);
        }
        self->threadgroup[axis] = (int32_t)threads[axis];
        self->grid[axis] = grid[axis];
    }
    uint32_t groups[3];
    return count_groups(self, 1, groups);
}

static mpsx_status compile(mpsx_device *device, const mpsx_custom *custom, parameters *self) {
    MPSX_TRY(mpsx_device_check(device));
    MPSX_TRY(take_values(custom, self));
    MPSX_TRY(take_launch_shape(custom, self));
    if (custom->result != NULL) {
        MPSX_TRY(mpsx_check_descriptor(custom->result));
        self->has_result = true;
        self->result = *custom->result;
    }
    bool takes_source = device->target->takes_source;
    if (takes_source ? custom->source == NULL || custom->entry_point == NULL
                     : custom->function == NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "device %s needs %s", device->id,
                         takes_source ? "source and an entry point" : "a C function");
    }
    mpsx_custom completed = *custom;
    memcpy(completed.threadgroup, self->threadgroup, sizeof completed.threadgroup);
    self->function = (void *)custom->function;
    return takes_source ? device->target->compile_custom(device, &completed, &self->function)
                        : MPSX_OK;
}

mpsx_status mpsx_kernel_custom(mpsx_device *device, const mpsx_custom *custom,
                               mpsx_kernel **kernel) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(custom);
    parameters self = {.release = custom->release, .context = custom->context};
    MPSX_TRY_FOR(&type, compile(device, custom, &self));
    mpsx_status status = mpsx_kernel_create(&type, &self, sizeof self, kernel);
    if (status == MPSX_OK) {
        (*kernel)->device = device;
    } else if (device->target->takes_source) {
        device->target->free_custom(device, self.function);
    }
    return status;
}

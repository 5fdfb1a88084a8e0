/* Makes Apple's kernel objects, keeps the recent ones, and names their uses. */
#include <stdarg.h>
#include <stdio.h>

#include "metal/apple/apple.h"

#define CACHED_KERNELS 128

/* There is one GPU, so one cache. The oldest entry makes way for a new one. */
static struct {
    mpsx_metal_recipe recipe;
    void *kernel; /* retained */
} cache[CACHED_KERNELS];
static int32_t next_victim;

static const char *const class_names[] = {
    [MPSX_METAL_IDENTITY] = "MPSNDArrayIdentity",
    [MPSX_METAL_MATMUL] = "MPSNDArrayMatrixMultiplication",
    [MPSX_METAL_QUANTIZED_MATMUL] = "MPSNDArrayQuantizedMatrixMultiplication",
    [MPSX_METAL_AFFINE_DEQUANTIZE] = "MPSNDArrayAffineInt4Dequantize",
    [MPSX_METAL_LUT_DEQUANTIZE] = "MPSNDArrayLUTDequantize",
    [MPSX_METAL_VECTOR_LUT_DEQUANTIZE] = "MPSNDArrayVectorLUTDequantize",
    [MPSX_METAL_GATHER] = "MPSNDArrayGather",
    [MPSX_METAL_GATHER_GRADIENT] = "MPSNDArrayGatherGradient",
    [MPSX_METAL_SLICE] = "MPSNDArrayStridedSlice",
    [MPSX_METAL_SLICE_GRADIENT] = "MPSNDArrayStridedSliceGradient",
    [MPSX_METAL_PAD] = "MPSNNPad",
};

MPSX_MACOS_15_BEGIN

/* Room for the arrays of a call and a slice's steps. No length has over 10 digits. */
#define SHAPES_SIZE ((MPSX_METAL_MAX_SOURCES + 2) * (11 * MPSX_METAL_MAX_RANK + 4))

/* Every commit comes here, so this avoids printf. */
static char *write_length(char *end, int64_t length) {
    if (length >= 10) {
        end = write_length(end, length / 10);
    }
    *end = (char)('0' + length % 10);
    return end + 1;
}

/* An array that starts 2 GiB or more into its buffer is marked "far", and so is like no other. */
static char *write_shape(char *end, const mpsx_metal_operand *operand) {
    for (int32_t axis = 0; axis < operand->rank; axis++) {
        end = write_length(axis > 0 ? stpcpy(end, "x") : end, operand->shape[axis]);
    }
    end = stpcpy(end, operand->transposed ? "T" : "");
    return stpcpy(end, !operand->staged && operand->offset > INT32_MAX ? "far" : "");
}

/* The sources, the result, and a slice's steps: "7x12,4x4/2/3". */
static void write_shapes(char *end, const mpsx_metal_call *call) {
    for (int32_t i = 0; i < call->source_count; i++) {
        end = stpcpy(write_shape(end, &call->sources[i]), ",");
    }
    end = write_shape(end, &call->out);
    for (int32_t axis = 0; call->recipe.kind == MPSX_METAL_SLICE && axis < call->out.rank; axis++) {
        int32_t step = call->recipe.steps[mpsx_metal_dimension(call->out.rank, axis)];
        end = write_length(stpcpy(end, "/"), step);
    }
    *end = '\0';
}

mpsx_status mpsx_metal_claim(const mpsx_metal_plan *plan, mpsx_metal_call *call,
                             mpsx_metal_class kind, const char *form, ...) {
    mpsx_metal_key *key = &call->key;
    char details[MPSX_METAL_KEY_SIZE], shapes[SHAPES_SIZE];
    va_list arguments;
    va_start(arguments, form);
    vsnprintf(details, sizeof details, form, arguments);
    va_end(arguments);
    int length = snprintf(key->text, sizeof key->text, "%s[%s]", class_names[kind], details);
    MPSX_METAL_DECLINE_UNLESS(length < MPSX_METAL_KEY_SIZE);
    MPSX_METAL_DECLINE_UNLESS(plan->device->is_apple7 || strstr(details, "bf16") == NULL);
    write_shapes(shapes, call);
    MPSX_METAL_DECLINE_UNLESS(mpsx_metal_routes_take(&plan->device->routes, key->text, shapes));
    return MPSX_OK;
}

static MPSNDArrayAffineQuantizationDescriptor *affine_descriptor(const mpsx_metal_codes *codes) {
    MPSNDArrayAffineQuantizationDescriptor *descriptor =
        [[MPSNDArrayAffineQuantizationDescriptor alloc]
            initWithDataType:mpsx_metal_data_type(codes->dtype)
                hasZeroPoint:codes->has_zero_point != 0
                 hasMinValue:codes->has_min_value != 0];
    if (codes->implicit_zero_point) {
        descriptor.implicitZeroPoint = true;
    }
    return descriptor;
}

static MPSNDArrayQuantizationDescriptor *quantization_descriptor(const mpsx_metal_codes *codes) {
    if (codes->scheme == MPSX_SCHEME_NONE) {
        return nil;
    }
    if (codes->scheme == MPSX_SCHEME_AFFINE) {
        return affine_descriptor(codes);
    }
    MPSDataType type = mpsx_metal_data_type(codes->dtype);
    if (codes->is_vector) {
        return [[MPSNDArrayLUTQuantizationDescriptor alloc]
            initWithDataType:type
                  vectorAxis:(NSUInteger)codes->vector_dimension];
    }
    return [[MPSNDArrayLUTQuantizationDescriptor alloc] initWithDataType:type];
}

static id new_matmul(id<MTLDevice> gpu, const mpsx_metal_recipe *recipe) {
    MPSNDArrayMatrixMultiplication *kernel =
        [[MPSNDArrayMatrixMultiplication alloc] initWithDevice:gpu
                                                   sourceCount:(NSUInteger)recipe->source_count];
    kernel.alpha = recipe->alpha;
    kernel.beta = recipe->beta;
    return kernel;
}

static id new_gather(id<MTLDevice> gpu, const mpsx_metal_recipe *recipe) {
    MPSNDArrayGather *kernel = [[MPSNDArrayGather alloc] initWithDevice:gpu];
    kernel.axis = (NSUInteger)recipe->dimension;
    return kernel;
}

static id new_slice(id<MTLDevice> gpu, const mpsx_metal_recipe *recipe) {
    MPSNDArrayOffsets strides;
    for (size_t i = 0; i < MPSX_COUNT_OF(strides.dimensions); i++) {
        strides.dimensions[i] = i < MPSX_METAL_MAX_RANK ? mpsx_max(recipe->steps[i], 1) : 1;
    }
    MPSNDArrayStridedSlice *kernel = [[MPSNDArrayStridedSlice alloc] initWithDevice:gpu];
    kernel.strides = strides;
    return kernel;
}

static id new_kernel(id<MTLDevice> gpu, const mpsx_metal_recipe *recipe) {
    switch (recipe->kind) {
    case MPSX_METAL_IDENTITY:
        return [[MPSNDArrayIdentity alloc] initWithDevice:gpu];
    case MPSX_METAL_MATMUL:
        return new_matmul(gpu, recipe);
    case MPSX_METAL_QUANTIZED_MATMUL:
        return [[MPSNDArrayQuantizedMatrixMultiplication alloc]
                         initWithDevice:gpu
             leftQuantizationDescriptor:quantization_descriptor(&recipe->left)
            rightQuantizationDescriptor:quantization_descriptor(&recipe->right)];
    case MPSX_METAL_AFFINE_DEQUANTIZE:
        return [[MPSNDArrayAffineInt4Dequantize alloc]
                    initWithDevice:gpu
            quantizationDescriptor:affine_descriptor(&recipe->left)];
    case MPSX_METAL_LUT_DEQUANTIZE:
        return [[MPSNDArrayLUTDequantize alloc] initWithDevice:gpu];
    case MPSX_METAL_VECTOR_LUT_DEQUANTIZE:
        return [[MPSNDArrayVectorLUTDequantize alloc]
            initWithDevice:gpu
                      axis:(NSUInteger)recipe->left.vector_dimension];
    case MPSX_METAL_GATHER:
        return new_gather(gpu, recipe);
    case MPSX_METAL_GATHER_GRADIENT:
        return [[MPSNDArrayGatherGradient alloc] initWithDevice:gpu];
    case MPSX_METAL_SLICE:
        return new_slice(gpu, recipe);
    case MPSX_METAL_SLICE_GRADIENT:
        return [[MPSNDArrayStridedSliceGradient alloc] initWithDevice:gpu];
    case MPSX_METAL_PAD: /* its fill values fit no recipe, so pad.m makes it */
        break;
    }
    return nil;
}

mpsx_status mpsx_metal_kernel(const mpsx_metal_plan *plan, const mpsx_metal_recipe *recipe,
                              id __strong *kernel) {
    for (int32_t i = 0; i < CACHED_KERNELS; i++) {
        if (memcmp(&cache[i].recipe, recipe, sizeof *recipe) == 0) {
            *kernel = (__bridge id)cache[i].kernel;
            return MPSX_OK;
        }
    }
    *kernel = new_kernel(plan->device->gpu, recipe);
    MPSX_METAL_DECLINE_UNLESS(*kernel != nil);
    (void)(__bridge_transfer id)cache[next_victim].kernel;
    cache[next_victim].recipe = *recipe;
    cache[next_victim].kernel = (__bridge_retained void *)*kernel;
    next_victim = (next_victim + 1) % CACHED_KERNELS;
    return MPSX_OK;
}

MPSX_MACOS_15_END

/* MPSNNPad. It works on images, so arrays are folded to (N, H, W, C) and copied there and back. */
#include "metal/apple/apple.h"

enum { BATCH, HEIGHT, WIDTH, CHANNELS, IMAGE_RANK };

/* Within what every supported GPU allows a texture array, of four channels a slice. */
#define MAX_SIDE 16384
#define MAX_CHANNELS 2048
/* Textures are allocated lazily, where a failure cannot be caught, so they are kept modest. Each
 * pad has its own, so the limit on bytes is for all the pads of a plan together. */
#define MAX_IMAGES 64
#define MAX_IMAGE_BYTES (INT64_C(1) << 28)

typedef struct {
    mpsx_metal_step step;
    mpsx_metal_key key;
    MPSNNPad *kernel;
    MPSNDArray *source, *out;
    NSArray<MPSImage *> *source_images, *out_images;
    NSUInteger image_count;
} pad_step;

typedef struct {
    int64_t source[IMAGE_RANK], out[IMAGE_RANK], before[IMAGE_RANK];
    int64_t image_bytes;
} geometry;

static const struct {
    const char *name;
    MPSImageEdgeMode mode;
} edge_modes[] = {
    [MPSX_EDGE_CLAMP] = {"clamp", MPSImageEdgeModeClamp},
    [MPSX_EDGE_MIRROR] = {"mirror", MPSImageEdgeModeMirror},
    [MPSX_EDGE_MIRROR_WITH_EDGE] = {"mirror-with-edge", MPSImageEdgeModeMirrorWithEdge},
    [MPSX_EDGE_CONSTANT] = {"constant", MPSImageEdgeModeConstant},
};

MPSX_MACOS_15_BEGIN

static void clear(mpsx_metal_step *base) {
    pad_step *step = (pad_step *)base;
    step->kernel = nil;
    step->source = nil;
    step->out = nil;
    step->source_images = nil;
    step->out_images = nil;
}

static void encode(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const pad_step *step = (const pad_step *)base;
    MPSImageCoordinate origin = {0};
    [step->source exportDataWithCommandBuffer:encoding->buffer
                                     toImages:step->source_images
                                       offset:origin];
    for (NSUInteger i = 0; i < step->image_count; i++) {
        [step->kernel encodeToCommandBuffer:encoding->buffer
                                sourceImage:[step->source_images objectAtIndex:i]
                           destinationImage:[step->out_images objectAtIndex:i]];
    }
    [step->out importDataWithCommandBuffer:encoding->buffer
                                fromImages:step->out_images
                                    offset:origin];
}

static mpsx_status describe(const mpsx_pad_command *job, geometry *sizes) {
    *sizes = (geometry){.source = {1, 1, 1, 1}, .out = {1, 1, 1, 1}};
    for (int32_t axis = 0; axis < job->out.rank; axis++) {
        int64_t place = mpsx_max(axis + IMAGE_RANK - job->out.rank, BATCH);
        bool is_padded = job->out.shape[axis] != job->source.shape[axis];
        MPSX_METAL_DECLINE_UNLESS(!is_padded || place != BATCH);
        /* Mirroring one element has no period. */
        MPSX_METAL_DECLINE_UNLESS(job->edge_mode != MPSX_EDGE_MIRROR || !is_padded ||
                                  job->source.shape[axis] > 1);
        sizes->source[place] *= job->source.shape[axis];
        sizes->out[place] *= job->out.shape[axis];
        sizes->before[place] = job->before[axis];
    }
    const int64_t *out = sizes->out;
    MPSX_METAL_DECLINE_UNLESS(out[BATCH] <= MAX_IMAGES && out[CHANNELS] <= MAX_CHANNELS);
    MPSX_METAL_DECLINE_UNLESS(out[HEIGHT] <= MAX_SIDE && out[WIDTH] <= MAX_SIDE);
    int64_t elements = out[BATCH] * out[HEIGHT] * out[WIDTH] * mpsx_round_up(out[CHANNELS], 4);
    sizes->image_bytes = elements * mpsx_item_size(job->out.dtype);
    return MPSX_OK;
}

/* One float for each channel of the result, and zeros to the end of the last slice. */
static NSData *fill_values(const mpsx_view *fill) {
    float values[MAX_CHANNELS] = {0};
    int64_t count = fill->shape[fill->rank - 1], stride = fill->strides[fill->rank - 1];
    const void *address = mpsx_view_address(fill);
    for (int64_t i = 0; i < count; i++) {
        values[i] = fill->dtype == MPSX_FLOAT32
                        ? ((const float *)address)[i * stride]
                        : mpsx_float16_to_float(((const uint16_t *)address)[i * stride]);
    }
    return [NSData dataWithBytes:values length:(size_t)mpsx_round_up(count, 4) * sizeof *values];
}

static MPSImageCoordinate coordinate(const int64_t *lengths) {
    return (MPSImageCoordinate){.x = (NSUInteger)lengths[WIDTH],
                                .y = (NSUInteger)lengths[HEIGHT],
                                .channel = (NSUInteger)lengths[CHANNELS]};
}

static MPSNNPad *new_kernel(id<MTLDevice> gpu, const mpsx_pad_command *job, const geometry *sizes) {
    int64_t after[IMAGE_RANK];
    for (int place = 0; place < IMAGE_RANK; place++) {
        after[place] = sizes->out[place] - sizes->source[place] - sizes->before[place];
    }
    NSData *fill = job->edge_mode == MPSX_EDGE_CONSTANT ? fill_values(&job->fill) : nil;
    MPSNNPad *kernel = [[MPSNNPad alloc] initWithDevice:gpu
                                      paddingSizeBefore:coordinate(sizes->before)
                                       paddingSizeAfter:coordinate(after)
                                         fillValueArray:fill];
    kernel.edgeMode = edge_modes[job->edge_mode].mode;
    /* Given a destination, the kernel takes the padding in x and y from its offset alone. */
    kernel.offset = (MPSOffset){.x = -sizes->before[WIDTH], .y = -sizes->before[HEIGHT]};
    return kernel;
}

static NSArray<MPSImage *> *new_images(id<MTLDevice> gpu, const mpsx_metal_operand *operand) {
    MPSImageFeatureChannelFormat format = operand->dtype == MPSX_FLOAT32
                                              ? MPSImageFeatureChannelFormatFloat32
                                              : MPSImageFeatureChannelFormatFloat16;
    MPSImageCoordinate size = coordinate(operand->shape);
    MPSImageDescriptor *descriptor =
        [MPSImageDescriptor imageDescriptorWithChannelFormat:format
                                                       width:size.x
                                                      height:size.y
                                             featureChannels:size.channel];
    MPSImage *images[MAX_IMAGES];
    for (int64_t i = 0; i < operand->shape[BATCH]; i++) {
        images[i] = [[MPSImage alloc] initWithDevice:gpu imageDescriptor:descriptor];
        if (images[i] == nil) {
            return nil;
        }
    }
    return [NSArray arrayWithObjects:images count:(NSUInteger)operand->shape[BATCH]];
}

mpsx_status mpsx_metal_plan_pad(mpsx_metal_plan *plan, const mpsx_command *command) {
    static const mpsx_metal_step_kind kind = {
        .encode = encode, .clear = clear, .needs_own_encoder = true};
    const mpsx_pad_command *job = &command->pad;
    mpsx_dtype dtype = job->out.dtype;
    MPSX_METAL_DECLINE_UNLESS(dtype == MPSX_FLOAT32 || dtype == MPSX_FLOAT16);
    geometry sizes;
    mpsx_metal_operand source, out;
    MPSX_TRY(describe(job, &sizes));
    MPSX_METAL_DECLINE_UNLESS(plan->image_bytes + sizes.image_bytes <= MAX_IMAGE_BYTES);
    MPSX_TRY(mpsx_metal_fold(&job->source, IMAGE_RANK, sizes.source, &source));
    MPSX_TRY(mpsx_metal_fold(&job->out, IMAGE_RANK, sizes.out, &out));
    MPSX_TRY(mpsx_metal_give_as(&source, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(mpsx_metal_give_as(&out, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    mpsx_metal_call call = {.sources = {source}, .source_count = 1, .out = out};
    MPSX_TRY(mpsx_metal_claim(plan, &call, MPSX_METAL_PAD, "%s:%s%s", mpsx_metal_dtype_name(dtype),
                              edge_modes[job->edge_mode].name,
                              sizes.out[CHANNELS] != sizes.source[CHANNELS] ? ":channels" : ""));

    mpsx_metal_operand staged, result;
    MPSX_TRY(mpsx_metal_stage(plan, &source, &staged));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &out, &result));
    pad_step *step = mpsx_metal_add_step(plan, &kind, sizeof *step);
    if (step == NULL) {
        return mpsx_fail_host_memory();
    }
    step->key = call.key;
    step->step.name = step->key.text;
    MPSX_TRY(mpsx_metal_array(&staged, &step->source));
    MPSX_TRY(mpsx_metal_array(&result, &step->out));
    step->kernel = new_kernel(plan->device->gpu, job, &sizes);
    step->source_images = new_images(plan->device->gpu, &staged);
    step->out_images = new_images(plan->device->gpu, &result);
    step->image_count = (NSUInteger)sizes.out[BATCH];
    MPSX_METAL_DECLINE_UNLESS(step->kernel != nil && step->source_images != nil &&
                              step->out_images != nil);
    plan->image_bytes += sizes.image_bytes;
    return mpsx_metal_plan_move(plan, &result, NULL, &out);
}

MPSX_MACOS_15_END

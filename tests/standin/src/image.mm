// MPSImage, held as an array of [channel, x, y], and MPSNNPad.
#include "mps.h"

namespace {

constexpr NSUInteger max_image_side = 16384, max_image_channels = 4 * 2048;

struct ImageDescriptor : State {
    static constexpr auto description = "an MPSImageDescriptor";
    MPSDataType type;
    Index shape;
};

struct Image : State {
    static constexpr auto description = "an MPSImage";
    Array pixels;
};

// Copies between each image and its part of an array of [channel, x, y, image].
void exchange_with_images(const Array &array, id<MTLCommandBuffer> commands, MPSImageBatch *images,
                          MPSImageCoordinate offset, bool exporting) {
    REQUIRE(is_float(array.type), "images hold no integers");
    REQUIRE(offset.channel % 4 == 0, "a channel offset must be a multiple of 4");
    REQUIRE(images.count == NSUInteger(array.lengths[3]), "%lu images for a batch of %ld",
            images.count, array.lengths[3]);
    Pass &pass = state_of<CommandBuffer>(commands).new_pass();
    for (NSUInteger i = 0; i < images.count; i++) {
        Array part = array, window = state_of<Image>([images objectAtIndex:i]).pixels;
        part.first += i * part.strides[3];
        part.lengths[3] = 1;
        int dimension = 0;
        for (int64_t start : {offset.channel, offset.x, offset.y}) {
            REQUIRE(start + part.lengths[dimension] <= window.lengths[dimension],
                    "an array of %s does not fit in its image", describe(array.shape()).c_str());
            window.first += start * window.strides[dimension];
            window.lengths[dimension] = part.lengths[dimension];
            dimension++;
        }
        auto convert = [](std::vector<Values> &values, Values &result) {
            if (values[0].type == result.type) {
                result.bits = values[0].bits;
                return;
            }
            for_each_index(result.lengths, [&](Index at) { result.set(at, values[0].number(at)); });
        };
        encode(pass, "MPSImage", {exporting ? part : window}, exporting ? window : part, convert);
    }
}

// The position that is read for `at`, or -1 for the fill.
int64_t inside(int64_t at, int64_t length, MPSImageEdgeMode mode) {
    if (at >= 0 && at < length) {
        return at;
    }
    if (mode == MPSImageEdgeModeClamp) {
        return at < 0 ? 0 : length - 1;
    }
    if (mode != MPSImageEdgeModeMirror && mode != MPSImageEdgeModeMirrorWithEdge) {
        return -1;
    }
    int64_t repeats_edge = mode == MPSImageEdgeModeMirrorWithEdge;
    int64_t period = 2 * (length - 1 + repeats_edge);
    REQUIRE(period, "what MPSNNPad mirrors from a length of 1 is unknown");
    int64_t phase = (at % period + period) % period;
    return phase < length ? phase : period - repeats_edge - phase;
}

// With a destination of the caller's, only the channels of the padding sizes count.
struct Pad : Kernel {
    int64_t channels_before, channels_after;
    MPSOffset offset = {};
    MPSImageEdgeMode edge_mode = MPSImageEdgeModeZero;
    Ref fill_values;

    Computation plan(const Arrays &sources, const Array &destination) override {
        size_t channels = channels_before + sources[0].lengths[0] + channels_after;
        REQUIRE(channels == size_t(destination.lengths[0]),
                "%s: the destination has %ld channels, not %zu", name, destination.lengths[0],
                channels);
        REQUIRE(sources[0].type == destination.type, "%s: the images differ in format", name);
        REQUIRE(offset.z == 0, "%s: there is no padding of batches", name);
        std::vector<float> fill(channels);
        if (fill_values.get() && edge_mode == MPSImageEdgeModeConstant) {
            auto &bytes = state_of<Data>(fill_values.get()).bytes;
            REQUIRE(bytes.size() >= channels * sizeof(float),
                    "%s: there must be a fill value for each channel of the destination", name);
            memcpy(fill.data(), bytes.data(), channels * sizeof(float));
        }
        Index shift = {-channels_before, offset.x, offset.y, 0};
        return [=, mode = edge_mode](std::vector<Values> &values, Values &result) {
            Values &source = values[0];
            for_each_index(result.lengths, [&](const Index &at) {
                Index from;
                for (int i = 0; i < kernel_dimensions; i++) {
                    from[i] = inside(at[i] + shift[i], source.lengths[i], mode);
                }
                bool filled = std::count(from.begin(), from.end(), -1);
                result[at] = filled ? from_float(result.type, fill[at[0]]) : source[from];
            });
        };
    }
};

} // namespace

void copy_to_images(const Array &array, id<MTLCommandBuffer> commands, MPSImageBatch *images,
                    MPSImageCoordinate offset) {
    exchange_with_images(array, commands, images, offset, true);
}

void copy_from_images(const Array &array, id<MTLCommandBuffer> commands, MPSImageBatch *images,
                      MPSImageCoordinate offset) {
    exchange_with_images(array, commands, images, offset, false);
}

@implementation MPSImageDescriptor
+ (instancetype)imageDescriptorWithChannelFormat:(MPSImageFeatureChannelFormat)format
                                           width:(NSUInteger)width
                                          height:(NSUInteger)height
                                 featureChannels:(NSUInteger)channels {
    bool is_half = format == MPSImageFeatureChannelFormatFloat16;
    REQUIRE(is_half || format == MPSImageFeatureChannelFormatFloat32, "channel format %lu", format);
    REQUIRE(width - 1 < max_image_side && height - 1 < max_image_side &&
                channels - 1 < max_image_channels,
            "an image cannot be %lu by %lu with %lu channels", width, height, channels);
    MPSImageDescriptor *object = [MPSImageDescriptor new];
    auto &descriptor = attach<ImageDescriptor>(object);
    descriptor.type = is_half ? MPSDataTypeFloat16 : MPSDataTypeFloat32;
    descriptor.shape = {int64_t(channels), int64_t(width), int64_t(height), 1};
    return objc_autorelease(object);
}
@end

@implementation MPSImage
- (instancetype)initWithDevice:(id<MTLDevice>)device
               imageDescriptor:(const MPSImageDescriptor *)object {
    check_device(device);
    auto &descriptor = state_of<ImageDescriptor>(const_cast<MPSImageDescriptor *>(object));
    const Index &shape = descriptor.shape;
    size_t bytes = shape[0] * shape[1] * shape[2] * bits_of(descriptor.type) / 8;
    id<MTLBuffer> storage = new_buffer(bytes);
    if (!storage) {
        objc_release(self);
        return nil;
    }
    memset([storage contents], 0xff, bytes);
    attach<Image>(self).pixels = packed_array(storage, descriptor.type, shape);
    objc_release(storage);
    return self;
}
@end

@implementation MPSCNNKernel
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                  sourceImage:(MPSImage *)source
             destinationImage:(MPSImage *)destination {
    auto &kernel = state_of<Pad>(self);
    REQUIRE(source != destination, "%s: the destination overlaps a source", kernel.name);
    Arrays from = {state_of<Image>(source).pixels};
    const Array &to = state_of<Image>(destination).pixels;
    encode(state_of<CommandBuffer>(commands).new_pass(), kernel.name, from, to,
           kernel.plan(from, to));
}
- (void)setEdgeMode:(MPSImageEdgeMode)mode {
    REQUIRE(mode <= MPSImageEdgeModeConstant, "edge mode %lu", mode);
    state_of<Pad>(self).edge_mode = mode;
}
- (void)setOffset:(MPSOffset)offset {
    state_of<Pad>(self).offset = offset;
}
@end

@implementation MPSNNPad
- (instancetype)initWithDevice:(id<MTLDevice>)device
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after
                fillValueArray:(NSData *)fill {
    auto &kernel = start_kernel<Pad>(self, device, 1);
    kernel.channels_before = before.channel;
    kernel.channels_after = after.channel;
    kernel.fill_values = fill;
    return self;
}
@end

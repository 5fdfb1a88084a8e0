// MPSNDArrayDescriptor and MPSNDArray.
#include "mps.h"

#include <numeric>

namespace {

constexpr int64_t size_limit = int64_t{1} << 31, row_alignment = 16;

struct Descriptor : State {
    static constexpr auto description = "an MPSNDArrayDescriptor";
    MPSDataType type;
    int rank;
    bool packed = false, transposed = false;
    std::array<int64_t, max_dimensions> lengths;
    std::array<MPSDimensionSlice, max_dimensions> slices;
    std::array<int, max_dimensions> order;
};

struct ArrayState : State {
    static constexpr auto description = "an MPSNDArray";
    Array array;
};

// Lays out the rank and lengths densely but for the rows, and returns the elements that it spans.
int64_t stack_rows(Array &array, int64_t row_length) {
    array.strides[0] = 1;
    int64_t stride = row_length;
    for (int dimension = 1; dimension < max_dimensions; dimension++) {
        array.strides[dimension] = stride;
        stride *= array.lengths[dimension];
    }
    return stride;
}

// Slices come before transposes.
Array view_through(const Descriptor &descriptor, const Array &whole) {
    Array view = whole;
    for (int dimension = 0; dimension < max_dimensions; dimension++) {
        int from = descriptor.order[dimension];
        view.first += descriptor.slices[from].start * whole.strides[from];
        view.lengths[dimension] = descriptor.slices[from].length;
        view.strides[dimension] = whole.strides[from];
    }
    return view;
}

int64_t element_count(const std::array<int64_t, max_dimensions> &lengths) {
    return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies{});
}

} // namespace

Array packed_array(id<MTLBuffer> buffer, MPSDataType type, const Index &lengths) {
    Array array{.buffer = buffer, .type = type, .rank = kernel_dimensions, .first = 0};
    array.lengths.fill(1);
    std::copy(lengths.begin(), lengths.end(), array.lengths.begin());
    stack_rows(array, lengths[0]);
    return array;
}

Array array_of(MPSNDArray *object) {
    const Array &array = state_of<ArrayState>(object).array;
    REQUIRE(array.rank <= kernel_dimensions, "an array of rank %d reached a kernel", array.rank);
    return array;
}

@implementation MPSNDArrayDescriptor
+ (instancetype)descriptorWithDataType:(MPSDataType)type
                        dimensionCount:(NSUInteger)count
                        dimensionSizes:(NSUInteger *)sizes {
    REQUIRE(type != MPSDataTypeInvalid, "a descriptor's data type is invalid");
    REQUIRE(count <= max_dimensions, "a descriptor has %lu dimensions", count);
    MPSNDArrayDescriptor *object = [MPSNDArrayDescriptor new];
    auto &descriptor = attach<Descriptor>(object);
    descriptor.type = type;
    descriptor.rank = count;
    int64_t elements = 1;
    for (NSUInteger dimension = 0; dimension < max_dimensions; dimension++) {
        NSUInteger length = dimension < count ? sizes[dimension] : 1;
        REQUIRE(length > 0, "dimension %lu has length 0", dimension);
        REQUIRE(length < size_limit, "a length of %lu is above 2^31 - 1", length);
        REQUIRE((elements *= length) < size_limit, "an array has 2^31 elements or more");
        descriptor.lengths[dimension] = length;
        descriptor.slices[dimension] = {0, length};
        descriptor.order[dimension] = dimension;
    }
    return objc_autorelease(object);
}
- (void)sliceDimension:(NSUInteger)dimension withSubrange:(MPSDimensionSlice)range {
    auto &descriptor = state_of<Descriptor>(self);
    REQUIRE(dimension < NSUInteger(descriptor.rank), "there is no dimension %lu", dimension);
    REQUIRE(!descriptor.transposed, "which dimension a slice after a transpose means is unknown");
    NSUInteger length = descriptor.lengths[dimension];
    REQUIRE(range.start < length && range.length > 0 && range.length <= length - range.start,
            "a slice of %lu from %lu is not inside a length of %lu", range.length, range.start,
            length);
    descriptor.slices[dimension] = range;
}
- (void)transposeDimension:(NSUInteger)first withDimension:(NSUInteger)second {
    auto &descriptor = state_of<Descriptor>(self);
    NSUInteger last = std::max(first, second);
    REQUIRE(last < NSUInteger(descriptor.rank), "there is no dimension %lu", last);
    std::swap(descriptor.order[first], descriptor.order[second]);
    descriptor.transposed = true;
}
- (void)setPreferPackedRows:(BOOL)packed {
    state_of<Descriptor>(self).packed = packed;
}
@end

@implementation MPSNDArray
- (instancetype)initWithBuffer:(id<MTLBuffer>)buffer
                        offset:(NSUInteger)offset
                    descriptor:(MPSNDArrayDescriptor *)object {
    auto &descriptor = state_of<Descriptor>(object);
    int bits = bits_of(descriptor.type);
    REQUIRE(offset * 8 % bits == 0, "offset %lu is not a multiple of the element size", offset);
    int64_t row = descriptor.lengths[0], unit = row_alignment * 8 / bits;
    REQUIRE(bits > 4 || row % 2 == 0, "how 4-bit rows of odd length are packed is unknown");

    Array whole{buffer, descriptor.type, descriptor.rank, int64_t(offset * 8 / bits),
                descriptor.lengths};
    int64_t bytes = stack_rows(whole, descriptor.packed ? row : (row + unit - 1) / unit * unit);
    bytes = bytes * bits / 8;
    REQUIRE(bytes < size_limit, "an array has %ld bytes, which is 2^31 or more", bytes);
    size_t length = state_of<Buffer>(buffer).length;
    REQUIRE(offset <= length && size_t(bytes) <= length - offset,
            "a buffer of %zu bytes is too small for %ld from offset %lu", length, bytes, offset);
    attach<ArrayState>(self).array = view_through(descriptor, whole);
    return self;
}
- (MPSNDArrayDescriptor *)descriptor {
    const Array &array = state_of<ArrayState>(self).array;
    std::vector<NSUInteger> sizes(array.lengths.begin(), array.lengths.end());
    return [MPSNDArrayDescriptor descriptorWithDataType:array.type
                                         dimensionCount:array.rank
                                         dimensionSizes:sizes.data()];
}
- (MPSNDArray *)arrayViewWithDescriptor:(MPSNDArrayDescriptor *)object {
    auto &descriptor = state_of<Descriptor>(object);
    const Array &array = state_of<ArrayState>(self).array;
    REQUIRE(element_count(descriptor.lengths) == element_count(array.lengths),
            "a reshape changes the number of elements");
    // Only slices and transposes are sure to alias.
    if (descriptor.lengths != array.lengths || descriptor.type != array.type) {
        return nil;
    }
    MPSNDArray *view = [MPSNDArray new];
    attach<ArrayState>(view).array = view_through(descriptor, array);
    return objc_autorelease(view);
}
- (void)exportDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                           toImages:(MPSImageBatch *)images
                             offset:(MPSImageCoordinate)offset {
    copy_to_images(array_of(self), commands, images, offset);
}
- (void)importDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                         fromImages:(MPSImageBatch *)images
                             offset:(MPSImageCoordinate)offset {
    copy_from_images(array_of(self), commands, images, offset);
}
@end

// Quantization descriptors and the three dequantizers. A table is [entries, blocks...], or for
// vectors [components, entries, blocks...].
#include "mps.h"

namespace {

struct QuantizationState : State {
    static constexpr auto description = "an MPSNDArrayQuantizationDescriptor";
    Quantization quantization;
};

// How many of a table's dimensions come before its blocks.
int table_dimensions(const Quantization &quantization) {
    return quantization.scheme == Quantization::vector_lut ? 2 : 1;
}

Index blocks_of(const Index &extra, int skipped) {
    Index blocks = {1, 1, 1, 1};
    std::copy(extra.begin() + skipped, extra.end(), blocks.begin());
    return blocks;
}

void check_blocks(const Array &codes, const Index &blocks) {
    for (int dimension = 0; dimension < kernel_dimensions; dimension++) {
        REQUIRE(codes.lengths[dimension] % blocks[dimension] == 0,
                "%s blocks do not divide %s codes exactly", describe(blocks).c_str(),
                describe(codes.shape()).c_str());
    }
}

// Where the entry for a code is in an extra.
Index entry_for(const Values &codes, const Values &extra, const Index &at, int skipped = 0) {
    Index entry = {};
    for (int dimension = 0; dimension + skipped < kernel_dimensions; dimension++) {
        int64_t blocks = extra.lengths[dimension + skipped];
        entry[dimension + skipped] = at[dimension] * blocks / codes.lengths[dimension];
    }
    return entry;
}

void check_affine(const Quantization &affine, const Array &codes, const Array *extras) {
    REQUIRE(!affine.implicit_zero_point || affine.type == MPSDataTypeInt4,
            "an implicit zero point is for Int4 only");
    REQUIRE(!affine.implicit_zero_point || !affine.has_zero_point,
            "what an implicit zero point does beside a given one is unknown");
    for (size_t i = 0; i < affine.extra_count(); i++) {
        const Array &extra = extras[i];
        bool is_zero_point = i == 1 && affine.has_zero_point;
        REQUIRE(extra.type == (is_zero_point ? codes.type : extras[0].type),
                "a zero point must have the codes' data type, and a minimum the scale's");
        check_blocks(codes, extra.shape());
        bool is_matrix = extra.lengths[0] > 1 && extra.lengths[1] > 1;
        REQUIRE(!is_matrix || extra.is_transposed() == codes.is_transposed(),
                "an affine extra is not transposed as its codes are");
    }
}

Quantization &start_descriptor(id object, decltype(Quantization::scheme) scheme, MPSDataType type) {
    bool is_unsigned = type == MPSDataTypeUInt4 || type == MPSDataTypeUInt8;
    bool is_signed = type == MPSDataTypeInt4 || type == MPSDataTypeInt8;
    REQUIRE(is_unsigned || (is_signed && scheme == Quantization::affine),
            "codes cannot have the data type %#x", type);
    return attach<QuantizationState>(object).quantization = {scheme, type};
}

struct Dequantize : Kernel {
    Quantization quantization;

    Computation plan(const Arrays &sources, const Array &destination) override {
        Quantization taken = quantization;
        if (taken.scheme != Quantization::affine) {
            taken.type = bits_of(sources[0].type) == 4 ? MPSDataTypeUInt4 : MPSDataTypeUInt8;
        }
        auto [type, shape] = taken.check(sources[0], &sources[1]);
        REQUIRE(destination.type == type, "%s: the destination has another data type", name);
        require_shape(*this, "the destination", destination.shape(), shape);
        return [taken](std::vector<Values> &values, Values &result) {
            Values floats = taken.dequantize(values[0], &values[1]);
            for_each_index(result.lengths, [&](Index at) { result.set(at, floats.number(at)); });
        };
    }
};

} // namespace

Quantization quantization_of(MPSNDArrayQuantizationDescriptor *descriptor) {
    return state_of<QuantizationState>(descriptor).quantization;
}

size_t Quantization::extra_count() const {
    return (scheme != none) + has_zero_point + has_min_value;
}

std::pair<MPSDataType, Index> Quantization::check(const Array &codes, const Array *extras) const {
    Index shape = codes.shape();
    if (scheme == none) {
        return {codes.type, shape};
    }
    REQUIRE(codes.type == type, "codes of data type %#x were given for %#x", codes.type, type);
    REQUIRE(is_float(extras[0].type), "a scale or a table must hold floats");
    if (scheme == affine) {
        check_affine(*this, codes, extras);
        return {extras[0].type, shape};
    }
    int skipped = table_dimensions(*this);
    int64_t entries = extras[0].lengths[skipped - 1];
    REQUIRE(entries == 1 << bits_of(type), "a table of %ld entries for %d-bit codes", entries,
            bits_of(type));
    check_blocks(codes, blocks_of(extras[0].shape(), skipped));
    if (scheme == vector_lut) {
        REQUIRE(vector_axis < kernel_dimensions, "a vector axis of %lu", vector_axis);
        shape[vector_axis] *= extras[0].lengths[0];
    }
    return {extras[0].type, shape};
}

Values Quantization::dequantize(Values &codes, Values *extras) const {
    int64_t components = scheme == vector_lut ? extras[0].lengths[0] : 1;
    Index shape = codes.lengths;
    shape[vector_axis] *= components;
    Values result(MPSDataTypeFloat32, shape);
    for_each_index(shape, [&](const Index &to) {
        Index at = to;
        at[vector_axis] /= components;
        if (scheme == affine) {
            auto extra = [&](int i) { return extras[i].number(entry_for(codes, extras[i], at)); };
            float code = implicit_zero_point ? codes[at] - 8.0f : codes.number(at);
            float value = extra(0) * (has_zero_point ? code - extra(1) : code);
            result.set(to, has_min_value ? value + extra(1 + has_zero_point) : value);
        } else {
            int skipped = table_dimensions(*this);
            Index entry = entry_for(codes, extras[0], at, skipped);
            entry[0] = to[vector_axis] % components;
            entry[skipped - 1] = codes[at];
            result.set(to, extras[0].number(entry));
        }
    });
    return result;
}

@implementation MPSNDArrayQuantizationDescriptor
@end

@implementation MPSNDArrayAffineQuantizationDescriptor
- (instancetype)initWithDataType:(MPSDataType)type
                    hasZeroPoint:(BOOL)hasZeroPoint
                     hasMinValue:(BOOL)hasMinValue {
    Quantization &quantization = start_descriptor(self, Quantization::affine, type);
    quantization.has_zero_point = hasZeroPoint;
    quantization.has_min_value = hasMinValue;
    return self;
}
- (void)setImplicitZeroPoint:(bool)implicit {
    state_of<QuantizationState>(self).quantization.implicit_zero_point = implicit;
}
@end

@implementation MPSNDArrayLUTQuantizationDescriptor
- (instancetype)initWithDataType:(MPSDataType)type {
    start_descriptor(self, Quantization::lut, type);
    return self;
}
- (instancetype)initWithDataType:(MPSDataType)type vectorAxis:(NSUInteger)axis {
    start_descriptor(self, Quantization::vector_lut, type).vector_axis = axis;
    return self;
}
@end

@implementation MPSNDArrayAffineInt4Dequantize
- (instancetype)initWithDevice:(id<MTLDevice>)device
        quantizationDescriptor:(MPSNDArrayAffineQuantizationDescriptor *)descriptor {
    Quantization affine = quantization_of(descriptor);
    REQUIRE(affine.scheme == Quantization::affine && bits_of(affine.type) == 4,
            "%s is promised for 4-bit affine codes only", class_name(self));
    start_kernel<Dequantize>(self, device, 1 + affine.extra_count()).quantization = affine;
    return self;
}
@end

@implementation MPSNDArrayLUTDequantize
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<Dequantize>(self, device, 2).quantization = {Quantization::lut};
    return self;
}
@end

@implementation MPSNDArrayVectorLUTDequantize
- (instancetype)initWithDevice:(id<MTLDevice>)device axis:(NSUInteger)axis {
    start_kernel<Dequantize>(self, device, 2).quantization = {.scheme = Quantization::vector_lut,
                                                              .vector_axis = axis};
    return self;
}
@end

// Identity, Gather and StridedSlice, and the gradients of the last two.
#include "mps.h"

namespace {

void require_same_type(const Kernel &kernel, const Array &source, const Array &destination) {
    REQUIRE(source.type == destination.type, "%s: whether it converts data types is unknown",
            kernel.name);
}

struct Identity : Kernel {
    Computation plan(const Arrays &sources, const Array &destination) override {
        require_same_type(*this, sources[0], destination);
        require_shape(*this, "the destination", destination.shape(), sources[0].shape());
        return [](std::vector<Values> &values, Values &result) { result.bits = values[0].bits; };
    }
};

// The position in the data that a position in the gathered array is taken from.
Index gathered_from(Index at, NSUInteger axis, const Values &indices, const Index &data) {
    int32_t index = indices.bits[at[axis]];
    REQUIRE(index >= 0 && index < data[axis], "a gather was given index %d for a length of %ld",
            index, data[axis]);
    at[axis] = index;
    return at;
}

void check_indices(const Kernel &kernel, const Array &indices) {
    REQUIRE(indices.rank == 1 && indices.type == MPSDataTypeInt32,
            "%s: the indices must be Int32 of rank 1", kernel.name);
}

struct Gather : Kernel {
    NSUInteger axis = 0;

    Computation plan(const Arrays &sources, const Array &destination) override {
        check_indices(*this, sources[1]);
        require_same_type(*this, sources[0], destination);
        REQUIRE(axis < NSUInteger(sources[0].rank), "%s: there is no axis %lu", name, axis);
        Index shape = sources[0].shape();
        shape[axis] = sources[1].lengths[0];
        require_shape(*this, "the destination", destination.shape(), shape);
        return [axis = axis](std::vector<Values> &values, Values &result) {
            Values &data = values[0];
            for_each_index(result.lengths, [&](const Index &at) {
                Index from = gathered_from(at, axis, values[1], data.lengths);
                if (is_float(data.type)) {
                    result[at] = data[from];
                } else {
                    result.set(at, data.number(from)); // integers above 2^24 come out rounded
                }
            });
        };
    }

    void save(GradientState &state) override {
        state.axis = axis;
    }
};

struct GatherGradient : Kernel {
    NSUInteger axis;

    Computation plan(const Arrays &sources, const Array &) override {
        check_indices(*this, sources[1]);
        return [axis = axis](std::vector<Values> &values, Values &result) {
            Values &gradient = values[2], sums(MPSDataTypeFloat32, result.lengths);
            for_each_index(gradient.lengths, [&](const Index &at) {
                Index to = gathered_from(at, axis, values[1], result.lengths);
                sums.set(to, sums.number(to) + gradient.number(at));
            });
            for_each_index(result.lengths, [&](Index at) { result.set(at, sums.number(at)); });
        };
    }

    void restore(const GradientState &state) override {
        axis = state.axis;
    }
};

Index stepped(Index at, const Index &strides) {
    std::transform(at.begin(), at.end(), strides.begin(), at.begin(), std::multiplies{});
    return at;
}

struct StridedSlice : Kernel {
    MPSNDArrayOffsets given = {}; // the default is unknown, so these are refused

    Index strides() const {
        return {given.dimensions[0], given.dimensions[1], given.dimensions[2], given.dimensions[3]};
    }

    Computation plan(const Arrays &sources, const Array &destination) override {
        require_same_type(*this, sources[0], destination);
        for (int dimension = 0; dimension < max_dimensions; dimension++) {
            NSInteger stride = given.dimensions[dimension];
            REQUIRE(stride >= 1, "%s: what a stride of %ld does is unknown", name, stride);
            REQUIRE(destination.lengths[dimension] - 1 <=
                        (sources[0].lengths[dimension] - 1) / stride,
                    "%s: the destination reaches past the source in dimension %d", name, dimension);
        }
        return [strides = strides()](std::vector<Values> &values, Values &result) {
            for_each_index(result.lengths,
                           [&](const Index &at) { result[at] = values[0][stepped(at, strides)]; });
        };
    }

    void save(GradientState &state) override {
        state.strides = strides();
    }
};

struct StridedSliceGradient : Kernel {
    Index strides;

    Computation plan(const Arrays &, const Array &) override {
        return [strides = strides](std::vector<Values> &values, Values &result) {
            for_each_index(values[1].lengths,
                           [&](const Index &at) { result[stepped(at, strides)] = values[1][at]; });
        };
    }

    void restore(const GradientState &state) override {
        strides = state.strides;
    }
};

} // namespace

@implementation MPSNDArrayIdentity
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<Identity>(self, device, 1);
    return self;
}
@end

@implementation MPSNDArrayGather
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<Gather>(self, device, 2);
    return self;
}
- (void)setAxis:(NSUInteger)axis {
    state_of<Gather>(self).axis = axis;
}
@end

@implementation MPSNDArrayGatherGradient
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<GatherGradient>(self, device, 2);
    return self;
}
@end

@implementation MPSNDArrayStridedSlice
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<StridedSlice>(self, device, 1);
    return self;
}
- (void)setStrides:(MPSNDArrayOffsets)strides {
    state_of<StridedSlice>(self).given = strides;
}
@end

@implementation MPSNDArrayStridedSliceGradient
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    start_kernel<StridedSliceGradient>(self, device, 1);
    return self;
}
@end

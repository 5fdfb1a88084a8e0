// The base classes of the kernels: how each is encoded, and the states of gradients.
#include "mps.h"

void require_shape(const Kernel &kernel, const char *what, const Index &given,
                   const Index &wanted) {
    REQUIRE(given == wanted, "%s: %s has the MPS dimensions %s, not %s", kernel.name, what,
            describe(given).c_str(), describe(wanted).c_str());
}

// Whether the call is above the sizes that "abort:" and "wrong:" are set to spare.
static bool is_large(const Arrays &sources, const Array &destination) {
    int64_t length = atoll(setting("MPSX_STANDIN_SOUND_LENGTH", "0"));
    int64_t elements = atoll(setting("MPSX_STANDIN_SOUND_ELEMENTS", "0"));
    Arrays arrays = sources;
    arrays.push_back(destination);
    bool found = !length && !elements;
    for (const Array &array : arrays) {
        int64_t size = 1;
        for (int64_t each : array.shape()) {
            size *= each;
            found |= (length && each > length) || (elements && size > elements);
        }
    }
    return found;
}

void encode(Pass &pass, const char *name, const Arrays &sources, const Array &destination,
            Computation computation) {
    bool large = is_large(sources, destination);
    REQUIRE(!large || !fault(std::string("abort:") + name), "%s: an injected abort", name);
    bool wrong = large && fault(std::string("wrong:") + name);
    count(name);
    for (const Array &source : sources) {
        pass.use(source.buffer.get(), false);
    }
    pass.use(destination.buffer.get(), true);
    pass.add([=](Pass &running) {
        std::vector<Values> values;
        for (const Array &source : sources) {
            values.push_back(source.read(running));
        }
        Values result(destination.type, destination.shape());
        computation(values, result);
        if (wrong) {
            for (uint32_t &bits : result.bits) {
                bits ^= 1u << (bits_of(result.type) - 2);
            }
        }
        destination.write(running, result);
    });
}

namespace {

void throw_if_injected() {
    if (fault("exception")) {
        throw_exception("an injected exception");
    }
}

Arrays arrays_of(const Kernel &kernel, NSArray<MPSNDArray *> *objects) {
    REQUIRE(objects.count == kernel.source_count, "%s takes %lu sources, not %lu", kernel.name,
            kernel.source_count, objects.count);
    Arrays arrays;
    for (NSUInteger i = 0; i < objects.count; i++) {
        arrays.push_back(array_of([objects objectAtIndex:i]));
    }
    return arrays;
}

void encode_kernel(Kernel &kernel, Pass &pass, const Arrays &sources, const Array &destination) {
    REQUIRE(!kernel.encoding.exchange(true), "two threads are encoding one %s", kernel.name);
    for (const Array &source : sources) {
        REQUIRE(!destination.overlaps(source), "%s: the destination overlaps a source",
                kernel.name);
        REQUIRE(gpu_family() >= 7 ||
                    (source.type != MPSDataTypeBFloat16 && destination.type != MPSDataTypeBFloat16),
                "%s: this GPU family has no bfloat", kernel.name);
    }
    encode(pass, kernel.name, sources, destination, kernel.plan(sources, destination));
    kernel.encoding = false;
}

} // namespace

@implementation MPSState
@end

@implementation MPSNDArrayGradientState
@end

@implementation MPSNDArrayGatherGradientState
@end

@implementation MPSKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device {
    finding("initWithDevice: is unavailable for %s", class_name(self));
}
@end

@implementation MPSNDArrayMultiaryBase
- (MPSState *)resultStateForSourceArrays:(NSArray<MPSNDArray *> *)sources
                            sourceStates:(NSArray<MPSState *> *)states
                        destinationArray:(MPSNDArray *)destination {
    auto &kernel = state_of<Kernel>(self);
    arrays_of(kernel, sources);
    array_of(destination);
    bool gathers = !strcmp(kernel.name, "MPSNDArrayGather");
    if ((!gathers && strcmp(kernel.name, "MPSNDArrayStridedSlice")) || fault("new_state")) {
        return nil;
    }
    MPSState *state = gathers ? [MPSNDArrayGatherGradientState new] : [MPSNDArrayGradientState new];
    attach<GradientState>(state).kernel = kernel.name;
    return objc_autorelease(state);
}
@end

@implementation MPSNDArrayMultiaryKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device sourceCount:(NSUInteger)count {
    finding("initWithDevice:sourceCount: is unavailable for %s", class_name(self));
}
- (void)encodeToCommandEncoder:(id<MTLComputeCommandEncoder>)encoder
                 commandBuffer:(id<MTLCommandBuffer>)commands
                  sourceArrays:(NSArray<MPSNDArray *> *)sources
              destinationArray:(MPSNDArray *)destination {
    throw_if_injected();
    auto &kernel = state_of<Kernel>(self);
    Pass &pass = borrow_encoder(encoder, commands);
    encode_kernel(kernel, pass, arrays_of(kernel, sources), array_of(destination));
}
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                 sourceArrays:(NSArray<MPSNDArray *> *)objects
                  resultState:(MPSState *)object
             destinationArray:(MPSNDArray *)destination {
    throw_if_injected();
    auto &kernel = state_of<Kernel>(self);
    Arrays sources = arrays_of(kernel, objects);
    Pass &pass = state_of<CommandBuffer>(commands).new_pass();
    encode_kernel(kernel, pass, sources, array_of(destination));
    if (object) {
        auto &state = state_of<GradientState>(object);
        REQUIRE(state.kernel == kernel.name, "%s was given another kernel's state", kernel.name);
        state.filled = true;
        state.source_shapes.clear();
        for (const Array &source : sources) {
            state.source_shapes.push_back(source.shape());
        }
        state.result_shape = array_of(destination).shape();
        kernel.save(state);
    }
}
@end

@implementation MPSNDArrayMultiaryGradientKernel
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                 sourceArrays:(NSArray<MPSNDArray *> *)objects
               sourceGradient:(MPSNDArray *)gradient
                gradientState:(MPSState *)object
             destinationArray:(MPSNDArray *)result {
    throw_if_injected();
    auto &kernel = state_of<Kernel>(self);
    auto &state = state_of<GradientState>(object);
    REQUIRE(state.kernel + "Gradient" == kernel.name, "%s was given another kernel's state",
            kernel.name);
    REQUIRE(state.filled, "%s: no forward encode has filled the state", kernel.name);
    Arrays sources = arrays_of(kernel, objects);
    for (size_t i = 0; i < sources.size(); i++) {
        require_shape(kernel, "a source", sources[i].shape(), state.source_shapes[i]);
    }
    sources.push_back(array_of(gradient));
    Array destination = array_of(result);
    require_shape(kernel, "the gradient", sources.back().shape(), state.result_shape);
    require_shape(kernel, "the destination", destination.shape(), state.source_shapes[0]);
    REQUIRE(is_float(destination.type) && sources.back().type == destination.type,
            "%s: the gradient and the destination must be one type of float", kernel.name);
    kernel.restore(state);
    encode_kernel(kernel, state_of<CommandBuffer>(commands).new_pass(), sources, destination);
}
@end

@implementation MPSNDArrayUnaryKernel
@end

@implementation MPSNDArrayBinaryKernel
@end

@implementation MPSNDArrayUnaryGradientKernel
@end

@implementation MPSNDArrayBinaryPrimaryGradientKernel
@end

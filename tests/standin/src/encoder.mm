// The compute encoder, which checks each dispatch against its kernel's parameters.
#include "metal.h"

@interface StandinComputeEncoder : NSObject <MTLComputeCommandEncoder>
@end

namespace {

constexpr NSUInteger max_inline_bytes = 4096;

struct Encoder : State {
    static constexpr auto description = "an MTLComputeCommandEncoder";
    ~Encoder() override {
        REQUIRE(!pass, "an encoder was released without endEncoding");
    }
    Ref commands, pipeline;
    Pass *pass; // null once ended
    std::map<NSUInteger, Binding> bindings;
};

Encoder &open_encoder(id object) {
    auto &encoder = state_of<Encoder>(object);
    REQUIRE(encoder.pass, "an encoder was used after endEncoding");
    return encoder;
}

Binding &binding_at(id encoder, NSUInteger index) {
    REQUIRE(index < STANDIN_BUFFER_SLOTS, "buffer index %lu is past the last", index);
    return open_encoder(encoder).bindings[index];
}

void check_binding(const standin_kernel &kernel, const standin_parameter &parameter,
                   const Binding &binding) {
    auto require = [&](bool condition, const char *problem) {
        REQUIRE(condition, "%s: the binding for '%s' at buffer(%d) %s", kernel.name, parameter.name,
                parameter.index, problem);
    };
    id buffer = binding.buffer.get();
    require(buffer || !binding.bytes.empty(), "is missing");
    require(buffer || !parameter.writable, "is written, so it cannot come from setBytes");
    size_t length = buffer ? [buffer length] - binding.offset : binding.bytes.size();
    require(length >= parameter.size, "is shorter than its type");
    require(binding.offset % parameter.alignment == 0, "has a misaligned offset");
}

void check_grid(const Pipeline &pipeline, MTLSize groups, MTLSize threads) {
    const char *name = pipeline.kernel->name;
    NSUInteger total = 1;
    for (auto [across, within] : {std::pair{groups.width, threads.width},
                                  {groups.height, threads.height},
                                  {groups.depth, threads.depth}}) {
        REQUIRE(across && within, "%s: a dispatch is empty", name);
        REQUIRE(within <= pipeline.max_threads && (total *= within) <= pipeline.max_threads,
                "%s: a threadgroup has more than %lu threads", name, pipeline.max_threads);
        REQUIRE(across <= UINT32_MAX / within, "%s: a grid's positions overflow 32 bits", name);
    }
}

} // namespace

id<MTLComputeCommandEncoder> new_encoder(id<MTLCommandBuffer> object, bool concurrent) {
    auto &commands = state_of<CommandBuffer>(object);
    StandinComputeEncoder *result = [StandinComputeEncoder new];
    auto &encoder = attach<Encoder>(result);
    encoder.commands = object;
    encoder.pass = &commands.new_pass();
    encoder.pass->concurrent = concurrent;
    commands.encoder_open = true;
    return result;
}

Pass &borrow_encoder(id<MTLComputeCommandEncoder> object, id<MTLCommandBuffer> commands) {
    auto &encoder = open_encoder(object);
    REQUIRE(encoder.commands.get() == commands, "an encoder belongs to another command buffer");
    REQUIRE(!encoder.pass->concurrent,
            "an MPS kernel may be several dispatches, so its encoder must be serial");
    encoder.pipeline = {};
    encoder.bindings.clear();
    return *encoder.pass;
}

@implementation StandinComputeEncoder
- (void)setComputePipelineState:(id<MTLComputePipelineState>)pipeline {
    state_of<Pipeline>(pipeline);
    open_encoder(self).pipeline = pipeline;
}
- (void)setBytes:(const void *)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
    REQUIRE(length > 0 && length <= max_inline_bytes, "setBytes was given %lu bytes", length);
    auto first = static_cast<const char *>(bytes);
    binding_at(self, index) = {.bytes = {first, first + length}};
}
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
    REQUIRE(!buffer || offset < state_of<Buffer>(buffer).length,
            "offset %lu at buffer(%lu) is not inside the buffer", offset, index);
    binding_at(self, index) = {.buffer = buffer, .offset = offset};
}
- (void)setBuffers:(const id<MTLBuffer>[])buffers
           offsets:(const NSUInteger[])offsets
         withRange:(NSRange)range {
    for (NSUInteger i = 0; i < range.length; i++) {
        [self setBuffer:buffers[i] offset:offsets[i] atIndex:range.location + i];
    }
}
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
    auto &encoder = open_encoder(self);
    REQUIRE(encoder.pipeline.get(), "a dispatch has no pipeline; an MPS encode replaces it");
    auto &pipeline = state_of<Pipeline>(encoder.pipeline.get());
    const standin_kernel &kernel = *pipeline.kernel;
    check_grid(pipeline, groups, threads);
    REQUIRE(!kernel.unbound, "%s: nothing is bound for '%s'", kernel.name, kernel.unbound);

    Dispatch dispatch{&kernel, groups, threads, {}};
    for (auto parameter = kernel.parameters; parameter->name; parameter++) {
        const Binding &binding = encoder.bindings[parameter->index];
        check_binding(kernel, *parameter, binding);
        if (binding.buffer.get()) {
            encoder.pass->use(binding.buffer.get(), parameter->writable);
        }
        dispatch.bindings.push_back(binding);
    }
    count("dispatches");
    encoder.pass->add([dispatch](Pass &pass) mutable { run_dispatch(dispatch, pass); });
}
- (void)memoryBarrierWithScope:(MTLBarrierScope)scope {
    REQUIRE(scope == MTLBarrierScopeBuffers, "barrier scope %lu", scope);
    count("barriers");
    open_encoder(self).pass->add_barrier();
}
- (void)waitForFence:(id<MTLFence>)fence {
    open_encoder(self).pass->wait_for(fence);
}
- (void)updateFence:(id<MTLFence>)fence {
    open_encoder(self).pass->update(fence);
}
- (void)endEncoding {
    auto &encoder = open_encoder(self);
    state_of<CommandBuffer>(encoder.commands.get()).encoder_open = false;
    encoder.pass = nullptr;
    encoder.bindings.clear();
}
@end

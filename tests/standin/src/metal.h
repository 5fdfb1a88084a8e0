// Buffers, passes and pipelines, as the stand-in's files share them.
#pragma once

#include "../msl/kernel_abi.h"
#include "../msl/shader_abi.h"
#include "object.h"

#include <bitset>
#include <deque>
#include <set>

constexpr NSUInteger max_buffer_length = NSUInteger{1} << 34;

// Names a buffer or a fence for good, as an address would not.
uint64_t new_resource_id();

struct Buffer : State {
    static constexpr auto description = "an MTLBuffer";
    ~Buffer() override;
    const uint64_t identity = new_resource_id();
    char *bytes;
    size_t length;
    bool borrowed;
    MTLStorageMode storage_mode = MTLStorageModeShared;
    Ref deallocator;
    std::shared_ptr<std::atomic<bool>> aliased; // another buffer has covered some of its pages
};

id<MTLBuffer> new_buffer(NSUInteger length);
id<MTLBuffer> new_wrapping_buffer(void *bytes, NSUInteger length, id deallocator);

struct Fence : State {
    static constexpr auto description = "an MTLFence";
    const uint64_t identity = new_resource_id();
};

// A set of bytes.
class Footprint {
  public:
    void add(const void *address, size_t size);
    void add(const Footprint &other);
    bool meets(const Footprint &other) const;

  private:
    static constexpr size_t chunk_size = 4096;
    std::map<uintptr_t, std::bitset<chunk_size>> chunks_;
};

// The work of one encoder. It follows an earlier pass only if it waits for something that the
// earlier one signals, directly or through other passes.
struct Pass {
    void use(id<MTLBuffer> buffer, bool writes);
    void wait_for(id<MTLFence> fence);
    void update(id<MTLFence> fence);
    // The work that is added next waits for all before it.
    void add_barrier();
    void run();
    // Whether `read` and `written` must take note of the buffer's bytes.
    bool traces(const Buffer &buffer) const;

    enum Event { was_read, was_written, was_updated };
    std::set<std::pair<uint64_t, Event>> waits, signals;
    // The work between two barriers, which has no order.
    struct Stage {
        std::vector<std::function<void(Pass &)>> work;
        std::set<uint64_t> written_buffers;
        Footprint read, written;
    };
    std::vector<Stage> stages{1};
    const Stage *running = nullptr;
    void add(std::function<void(Pass &)> work);

    Footprint read, written; // filled in as it runs
    bool concurrent = false, fenced = false;
    uint64_t command_buffer = 0; // its place in the queue
};

// Checks the last pass, which has just run, against those that might have run beside it.
void check_ordering(const std::deque<Pass> &passes);

struct CommandBuffer : State {
    static constexpr auto description = "an MTLCommandBuffer";
    ~CommandBuffer() override;
    // Starts the pass of a new encoder.
    Pass &new_pass();

    Ref queue;
    std::deque<Pass> passes;
    std::vector<Ref> handlers;
    bool encoder_open = false;
    std::atomic<MTLCommandBufferStatus> status = MTLCommandBufferStatusNotEnqueued;
    bool handled = false;
    NSInteger error_code = 0;
    const char *error_text = "an injected failure";
    uint64_t finished_at_commit = 0;
    double start_time = 0, end_time = 0;
};

id<MTLCommandQueue> new_queue(id<MTLDevice> device);
id<MTLComputeCommandEncoder> new_encoder(id<MTLCommandBuffer> commands, bool concurrent);

// Hands an open encoder to an MPS kernel, which leaves its own pipeline and bindings there.
Pass &borrow_encoder(id<MTLComputeCommandEncoder> encoder, id<MTLCommandBuffer> commands);

struct Pipeline : State {
    static constexpr auto description = "an MTLComputePipelineState";
    const standin_kernel *kernel;
    NSUInteger max_threads;
};

id<MTLLibrary> new_library(NSString *source, MTLCompileOptions *options, NSError **error);
id<MTLComputePipelineState> new_pipeline(id<MTLFunction> function, NSError **error);

struct Binding {
    Ref buffer;
    NSUInteger offset = 0;
    std::vector<char> bytes; // from setBytes, where there is no buffer
};

struct Dispatch {
    const standin_kernel *kernel;
    MTLSize groups, threads;
    std::vector<Binding> bindings; // one for each of the kernel's parameters
};

void run_dispatch(Dispatch &dispatch, Pass &pass);
// 7 for an M1. 5 for the paravirtual GPU, which lacks bfloat, SIMD reductions and matrices.
int gpu_family();
id<MTLDevice> the_device();
void check_device(id<MTLDevice> device);

// Queues and command buffers, and the thread that plays the GPU.
#include "metal.h"

#include <chrono>
#include <condition_variable>
#include <thread>

@interface StandinCommandQueue : NSObject <MTLCommandQueue>
@end

@interface StandinCommandBuffer : NSObject <MTLCommandBuffer>
@end

namespace {

constexpr int max_unfinished_command_buffers = 64;

struct Queue : State {
    static constexpr auto description = "an MTLCommandQueue";
    Ref device;
    int unfinished = 0;
    uint64_t finished = 0;
    std::deque<Pass> recent; // passes that later ones may have been running beside
};

struct WrappedCommandBuffer : State {
    static constexpr auto description = "an MPSCommandBuffer";
    Ref root;
};

// Its lock also guards the counts of every queue.
struct GPU {
    std::mutex lock;
    std::condition_variable changed;
    std::deque<Ref> committed;
    bool busy = false, paused = false;
    id running; // for LeakSanitizer, which cannot see the thread's stack while a shader runs
};

GPU &gpu = *new GPU;

double seconds() {
    auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now.time_since_epoch()).count();
}

void run_passes(CommandBuffer &commands, Queue &queue) {
    auto &recent = queue.recent;
    while (!recent.empty() && recent.front().command_buffer < commands.finished_at_commit) {
        recent.pop_front();
    }
    for (Pass &pass : commands.passes) {
        if (!commands.error_code) {
            pass.run();
        }
        pass.stages.clear();
        pass.command_buffer = queue.finished;
        recent.push_back(std::move(pass));
        check_ordering(recent);
    }
    commands.passes.clear();
}

void execute(id<MTLCommandBuffer> object) {
    auto &commands = state_of<CommandBuffer>(object);
    auto &queue = state_of<Queue>(commands.queue.get());
    static double skipped;
    commands.start_time = seconds() + skipped;
    run_passes(commands, queue);
    skipped += fault("gpu_seconds");
    commands.end_time = seconds() + skipped;
    {
        std::lock_guard guard(gpu.lock);
        queue.finished++;
        commands.status =
            commands.error_code ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
    }
    for (Ref &handler : std::exchange(commands.handlers, {})) {
        ((MTLCommandBufferHandler)handler.get())(object);
    }
    std::lock_guard guard(gpu.lock);
    queue.unfinished--;
    commands.handled = true;
}

[[noreturn]] void play_gpu() {
    for (;;) {
        std::unique_lock guard(gpu.lock);
        gpu.busy = false;
        gpu.changed.notify_all();
        gpu.changed.wait(guard, [] { return !gpu.paused && !gpu.committed.empty(); });
        gpu.busy = true;
        Ref next = std::move(gpu.committed.front());
        gpu.committed.pop_front();
        guard.unlock();
        execute(gpu.running = next.get());
        gpu.running = nil;
    }
}

CommandBuffer &uncommitted(id<MTLCommandBuffer> object, const char *action) {
    auto &commands = state_of<CommandBuffer>(object);
    REQUIRE(commands.status == MTLCommandBufferStatusNotEnqueued, "%s after commit", action);
    return commands;
}

} // namespace

extern "C" void standin_pause(bool paused) {
    std::lock_guard guard(gpu.lock);
    gpu.paused = paused;
    gpu.changed.notify_all();
}

extern "C" void standin_drain(void) {
    std::unique_lock guard(gpu.lock);
    gpu.changed.wait(guard, [] { return !gpu.busy && gpu.committed.empty(); });
}

id<MTLCommandQueue> new_queue(id<MTLDevice> device) {
    static std::once_flag started;
    std::call_once(started, [] { std::thread(play_gpu).detach(); });
    StandinCommandQueue *queue = [StandinCommandQueue new];
    attach<Queue>(queue).device = device;
    return queue;
}

Pass &CommandBuffer::new_pass() {
    REQUIRE(status == MTLCommandBufferStatusNotEnqueued, "an encoder was opened after commit");
    REQUIRE(!encoder_open, "an encoder was opened while another is open");
    count("encoders");
    return passes.emplace_back();
}

CommandBuffer::~CommandBuffer() {
    if (!handled) {
        std::lock_guard guard(gpu.lock);
        state_of<Queue>(queue.get()).unfinished--;
        gpu.changed.notify_all();
    }
}

@implementation StandinCommandQueue
- (id<MTLDevice>)device {
    return state_of<Queue>(self).device.get();
}
- (id<MTLCommandBuffer>)commandBuffer {
    if (fault("new_command_buffer")) {
        return nil;
    }
    auto &queue = state_of<Queue>(self);
    {
        std::unique_lock guard(gpu.lock);
        gpu.changed.wait(guard, [&] { return queue.unfinished < max_unfinished_command_buffers; });
        queue.unfinished++;
    }
    count("command_buffers");
    StandinCommandBuffer *commands = [StandinCommandBuffer new];
    attach<CommandBuffer>(commands).queue = self;
    return objc_autorelease(commands);
}
- (id<MTLCommandBuffer>)commandBufferWithUnretainedReferences {
    finding("the stand-in's command buffers always retain what they use");
}
@end

@implementation StandinCommandBuffer
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
    return [self computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial];
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoderWithDispatchType:(MTLDispatchType)type {
    return fault("new_encoder")
               ? nil
               : objc_autorelease(new_encoder(self, type == MTLDispatchTypeConcurrent));
}
- (void)addCompletedHandler:(MTLCommandBufferHandler)handler {
    REQUIRE(handler, "a completed handler is nil");
    id copy = objc_retainBlock((id)handler);
    uncommitted(self, "a handler was added").handlers.push_back(copy);
    objc_release(copy);
}
- (void)commit {
    auto &commands = uncommitted(self, "a command buffer was committed again");
    REQUIRE(!commands.encoder_open, "a command buffer was committed with an encoder open");
    commands.error_code = fault("command_buffer");
    if (fault("watchdog")) {
        commands.error_code = MTLCommandBufferErrorInternal;
        commands.error_text = "Impacting Interactivity "
                              "(0000000e:kIOGPUCommandBufferCallbackErrorImpactingInteractivity)";
    }
    std::lock_guard guard(gpu.lock);
    commands.status = MTLCommandBufferStatusCommitted;
    commands.finished_at_commit = state_of<Queue>(commands.queue.get()).finished;
    gpu.committed.push_back(self);
    gpu.changed.notify_all();
}
- (void)waitUntilCompleted {
    auto &commands = state_of<CommandBuffer>(self);
    std::unique_lock guard(gpu.lock);
    gpu.changed.wait(guard, [&] { return commands.handled; });
}
- (id<MTLCommandQueue>)commandQueue {
    return state_of<CommandBuffer>(self).queue.get();
}
- (MTLCommandBufferStatus)status {
    return state_of<CommandBuffer>(self).status;
}
- (NSError *)error {
    if (self.status != MTLCommandBufferStatusError) {
        return nil;
    }
    auto &commands = state_of<CommandBuffer>(self);
    return make_error(commands.error_code, commands.error_text);
}
- (double)GPUStartTime {
    bool ended = self.status >= MTLCommandBufferStatusCompleted;
    return ended ? state_of<CommandBuffer>(self).start_time : 0;
}
- (double)GPUEndTime {
    bool ended = self.status >= MTLCommandBufferStatusCompleted;
    return ended ? state_of<CommandBuffer>(self).end_time : 0;
}
@end

@implementation MPSCommandBuffer
+ (instancetype)commandBufferWithCommandBuffer:(id<MTLCommandBuffer>)commands {
    state_of<CommandBuffer>(commands);
    MPSCommandBuffer *wrapper = [MPSCommandBuffer new];
    attach<WrappedCommandBuffer>(wrapper).root = commands;
    return objc_autorelease(wrapper);
}
- (id<MTLCommandBuffer>)commandBuffer {
    return self.rootCommandBuffer;
}
- (id<MTLCommandBuffer>)rootCommandBuffer {
    return state_of<WrappedCommandBuffer>(self).root.get();
}
@end

// Runs a compiled shader: a fiber for each thread of a threadgroup, and one threadgroup at a time.
#include "fiber.h"
#include "metal.h"

#include <sys/mman.h>

// The shader's own accesses are what is checked, and this is its inner loop.
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace {

constexpr unsigned max_threads = 1024;
constexpr size_t stack_size = 256 << 10, guard_size = 4096;

enum class Waiting { to_run, at_simd_function, at_barrier, ended };

struct Thread {
    Fiber fiber;
    Waiting waiting;
    int line;
};

struct Region {
    uintptr_t start, size;
    bool writable, traced;
    uintptr_t original; // where its bytes really lie
    Footprint *touched; // where to note its accesses, if it may be an alias
};

// Apple's compiler assumes that bytes written through one parameter are not reached through
// another. To tell which parameter an access came through, one that is bound to the same bytes as a
// written one gets a copy of them.
struct Aliases {
    std::deque<std::vector<char>> copies;
    std::map<const char *, Footprint> reads; // by the parameter's name
    Footprint written;
};

// Only the GPU thread comes here.
struct Runner {
    char *stacks;
    Thread threads[max_threads], *current;
    standin_simd_values offered, exchanged;
    unsigned lane_count; // of the SIMD group that is running
    bool has_other_layout;
    float factors[2][64], product[64];
    bool product_is_due;
    standin_launch launch;
    const standin_kernel *kernel;
    Region regions[STANDIN_BUFFER_SLOTS + 3];
    unsigned region_count;
    Pass *pass;
    Aliases *aliases; // not on the thread's stack, which LeakSanitizer cannot see from a fiber
} runner;

UNCHECKED void wait_at(Waiting reason, int line) {
    runner.current->waiting = reason;
    runner.current->line = line;
    runner.current->fiber.yield();
}

[[noreturn]] UNCHECKED void run_threads_forever() {
    runner.current->fiber.entered();
    for (;;) {
        runner.kernel->run(&runner.launch, runner.current - runner.threads);
        wait_at(Waiting::ended, 0);
    }
}

void make_fibers() {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *stacks = mmap(nullptr, max_threads * stack_size, PROT_READ | PROT_WRITE, flags, -1, 0);
    REQUIRE(stacks != MAP_FAILED, "no memory for the stacks of a threadgroup");
    runner.stacks = static_cast<char *>(stacks);
    for (unsigned i = 0; i < max_threads; i++) {
        char *stack = runner.stacks + i * stack_size;
        mprotect(stack, guard_size, PROT_NONE);
        size_t stagger = i % 64 * 192; // keeps the tops out of one another's cache sets
        runner.threads[i].fiber.prepare(stack, stack_size - stagger, run_threads_forever);
    }
}

UNCHECKED void multiply_factors() {
    for (int cell = 0; cell < 64; cell++) {
        float sum = 0;
        for (int k = 0; k < 8; k++) {
            sum += runner.factors[0][cell / 8 * 8 + k] * runner.factors[1][k * 8 + cell % 8];
        }
        runner.product[cell] = sum;
    }
}

// Metal lets a reduction leave lanes out, but the stand-in cannot tell when lanes meet again.
UNCHECKED void require_lanes(unsigned count, int line) {
    REQUIRE(runner.exchanged.active == (uint64_t{1} << count) - 1,
            "%s: lanes diverge, and only those of mask %08x reach the SIMD function at line %d",
            runner.kernel->name, runner.exchanged.active, line);
}

// Runs the lanes of one SIMD group until each has ended or is at a threadgroup barrier.
UNCHECKED void run_simd_group(Thread *lanes, unsigned lane_count, bool backwards) {
    runner.lane_count = lane_count;
    for (;;) {
        runner.offered.active = 0;
        int line = 0;
        for (unsigned i = 0; i < lane_count; i++) {
            unsigned index = backwards ? lane_count - 1 - i : i;
            Thread &lane = lanes[index];
            if (lane.waiting > Waiting::at_simd_function) {
                continue;
            }
            runner.current = &lane;
            lane.fiber.resume();
            if (lane.waiting == Waiting::at_simd_function) {
                REQUIRE(!line || line == lane.line,
                        "%s: lanes diverge between the SIMD functions at lines %d and %d",
                        runner.kernel->name, line, lane.line);
                line = lane.line;
                runner.offered.active |= 1u << index;
            }
        }
        if (!runner.offered.active) {
            return;
        }
        runner.exchanged = runner.offered;
        if (std::exchange(runner.product_is_due, false)) {
            multiply_factors();
        }
    }
}

UNCHECKED void run_threadgroup(unsigned size, bool backwards) {
    for (auto shared = runner.kernel->shared_begin; shared != runner.kernel->shared_end; shared++) {
        memset(shared->bytes, 0xff, shared->size); // NaN, for whatever reads before writing
    }
    Thread *threads = runner.threads;
    unsigned simd_groups = (size + STANDIN_LANES - 1) / STANDIN_LANES;
    do {
        for (unsigned i = 0; i < size; i++) {
            threads[i].waiting = Waiting::to_run;
        }
        for (unsigned i = 0; i < simd_groups; i++) {
            unsigned first = (backwards ? simd_groups - 1 - i : i) * STANDIN_LANES;
            run_simd_group(threads + first, std::min(size - first, STANDIN_LANES), backwards);
        }
        for (unsigned i = 1; i < size; i++) {
            REQUIRE(threads[i].line == threads[0].line,
                    "%s: a divergent barrier: thread 0 is at line %d and thread %u at line %d "
                    "(0 is the end)",
                    runner.kernel->name, threads[0].line, i, threads[i].line);
        }
    } while (threads[0].waiting == Waiting::at_barrier);
}

Region &allow(const void *start, size_t size, bool writable, bool traced = false) {
    uintptr_t at = uintptr_t(start);
    return runner.regions[runner.region_count++] = {at, size, writable, traced, at};
}

// Unlike memcpy, ASan does not see this, and a wrap's pages may hold other things too.
void copy_unchecked(void *to, const void *from, size_t size) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

bool meets_a_written_buffer(Dispatch &dispatch, size_t index) {
    auto &own = state_of<Buffer>(dispatch.bindings[index].buffer.get());
    for (size_t i = 0; i < dispatch.bindings.size(); i++) {
        id bound = dispatch.bindings[i].buffer.get();
        if (i != index && bound && dispatch.kernel->parameters[i].writable) {
            auto &other = state_of<Buffer>(bound);
            if (own.bytes < other.bytes + other.length && other.bytes < own.bytes + own.length) {
                return true;
            }
        }
    }
    return false;
}

void bind_memory(Dispatch &dispatch, Aliases &aliases) {
    const standin_kernel &kernel = *dispatch.kernel;
    runner.region_count = 0;
    allow(runner.stacks, max_threads * stack_size, true);
    allow(kernel.image_begin, kernel.image_end - kernel.image_begin, true);
    unsigned first_buffer = runner.region_count;
    for (size_t i = 0; i < dispatch.bindings.size(); i++) {
        Binding &binding = dispatch.bindings[i];
        const standin_parameter &parameter = kernel.parameters[i];
        if (!binding.buffer.get()) {
            runner.launch.buffers[parameter.index] = binding.bytes.data();
            allow(binding.bytes.data(), binding.bytes.size(), false);
            continue;
        }
        auto &buffer = state_of<Buffer>(binding.buffer.get());
        Region &region =
            allow(buffer.bytes, buffer.length, parameter.writable, runner.pass->traces(buffer));
        if (meets_a_written_buffer(dispatch, i)) {
            REQUIRE(!parameter.writable,
                    "%s: '%s' and another parameter may both write the same buffer", kernel.name,
                    parameter.name);
            char *copy = aliases.copies.emplace_back(buffer.length).data();
            copy_unchecked(copy, buffer.bytes, buffer.length);
            region.start = uintptr_t(copy);
            region.touched = &aliases.reads[parameter.name];
        }
        runner.launch.buffers[parameter.index] =
            reinterpret_cast<char *>(region.start) + binding.offset;
    }
    for (unsigned i = first_buffer; i < runner.region_count && !aliases.copies.empty(); i++) {
        if (runner.regions[i].writable) {
            runner.regions[i].touched = &aliases.written;
        }
    }
    allow(&runner, sizeof runner, false);
}

} // namespace

void run_dispatch(Dispatch &dispatch, Pass &pass) {
    if (!runner.stacks) {
        make_fibers();
    }
    runner.kernel = dispatch.kernel;
    runner.pass = &pass;
    runner.has_other_layout = fault("other_matrix_layout");
    delete runner.aliases;
    Aliases &aliases = *(runner.aliases = new Aliases);
    bind_memory(dispatch, aliases);

    auto narrow = [](MTLSize size) {
        return standin_triple{unsigned(size.width), unsigned(size.height), unsigned(size.depth)};
    };
    standin_triple groups = runner.launch.groups = narrow(dispatch.groups);
    standin_triple threads = runner.launch.threads = narrow(dispatch.threads);
    standin_triple &group = runner.launch.group;
    // A missing barrier gives a wrong answer in one direction or the other.
    static bool backwards;
    for (group.z = 0; group.z < groups.z; group.z++) {
        for (group.y = 0; group.y < groups.y; group.y++) {
            for (group.x = 0; group.x < groups.x; group.x++) {
                run_threadgroup(threads.x * threads.y * threads.z, backwards ^= true);
            }
        }
    }
    for (auto &[name, read] : aliases.reads) {
        REQUIRE(!read.meets(aliases.written),
                "%s: '%s' reads bytes that are written through another parameter",
                runner.kernel->name, name);
    }
}

UNCHECKED void standin_barrier(int line) {
    wait_at(Waiting::at_barrier, line);
}

UNCHECKED unsigned standin_lane(void) {
    return (runner.current - runner.threads) % STANDIN_LANES;
}

UNCHECKED const standin_simd_values *standin_exchange(standin_word value, int line) {
    runner.offered.lanes[standin_lane()] = value;
    wait_at(Waiting::at_simd_function, line);
    return &runner.exchanged;
}

UNCHECKED const standin_simd_values *standin_gather(standin_word value, int line) {
    standin_exchange(value, line);
    require_lanes(runner.lane_count, line);
    return &runner.exchanged;
}

// The specification promises no layout. The usual one is what MLX takes Apple's GPUs to have: two
// neighbours in a row, with lanes 0 to 7 in the top left quarter, and so on by rows of quarters.
UNCHECKED unsigned standin_matrix_cell(int element) {
    unsigned lane = standin_lane();
    if (runner.has_other_layout) {
        return lane + STANDIN_LANES * element;
    }
    unsigned row = lane / 16 * 4 + lane / 2 % 4, column = lane / 8 % 2 * 4 + lane % 2 * 2;
    return 8 * row + column + element;
}

UNCHECKED void standin_agree(standin_word address, standin_word layout, int line) {
    standin_word both = address ^ layout << 40;
    standin_exchange(both, line);
    require_lanes(STANDIN_LANES, line);
    REQUIRE(runner.exchanged.lanes[0] == both,
            "%s: lanes give different arguments to the matrix load or store at line %d",
            runner.kernel->name, line);
}

UNCHECKED standin_pair standin_multiply_add(standin_pair a, standin_pair b, standin_pair c,
                                            int line) {
    unsigned first = standin_matrix_cell(0), second = standin_matrix_cell(1);
    runner.factors[0][first] = a.first;
    runner.factors[0][second] = a.second;
    runner.factors[1][first] = b.first;
    runner.factors[1][second] = b.second;
    runner.product_is_due = true;
    wait_at(Waiting::at_simd_function, line);
    require_lanes(STANDIN_LANES, line);
    return {c.first + runner.product[first], c.second + runner.product[second]};
}

UNCHECKED void standin_touch(const void *address, unsigned long size, bool writes) {
    for (unsigned i = 0; i < runner.region_count; i++) {
        const Region &region = runner.regions[i];
        uintptr_t offset = uintptr_t(address) - region.start;
        if (offset < region.size && size <= region.size - offset && writes <= region.writable) {
            auto original = reinterpret_cast<const void *>(region.original + offset);
            if (region.traced) {
                (writes ? runner.pass->written : runner.pass->read).add(original, size);
            }
            if (region.touched) {
                region.touched->add(original, size);
            }
            return;
        }
    }
    finding("%s: thread %ld of threadgroup (%u, %u, %u) %s %lu bytes outside its buffers",
            runner.kernel->name, runner.current - runner.threads, runner.launch.group.x,
            runner.launch.group.y, runner.launch.group.z, writes ? "wrote" : "read", size);
}

// Runs passes, and finds work that touches the same bytes with nothing to order it. That happens in
// a concurrent encoder that lacks a barrier. It also happens between encoders when two buffers
// cover the same pages, since Metal tracks hazards for each buffer object.
#include "metal.h"

#include <random>

void Footprint::add(const void *address, size_t size) {
    auto at = reinterpret_cast<uintptr_t>(address), end = at + size;
    while (at < end) {
        auto &chunk = chunks_[at / chunk_size];
        do {
            chunk[at++ % chunk_size] = true;
        } while (at < end && at % chunk_size);
    }
}

void Footprint::add(const Footprint &other) {
    for (auto &[place, bytes] : other.chunks_) {
        chunks_[place] |= bytes;
    }
}

bool Footprint::meets(const Footprint &other) const {
    return std::any_of(chunks_.begin(), chunks_.end(), [&](const auto &chunk) {
        auto found = other.chunks_.find(chunk.first);
        return found != other.chunks_.end() && (found->second & chunk.second).any();
    });
}

void Pass::use(id<MTLBuffer> buffer, bool writes) {
    REQUIRE(!fenced, "work was encoded after updateFence:, which does not cover it");
    uint64_t identity = state_of<Buffer>(buffer).identity;
    waits.insert({identity, was_written});
    if (writes) {
        waits.insert({identity, was_read});
        stages.back().written_buffers.insert(identity);
    }
    signals.insert({identity, writes ? was_written : was_read});
}

void Pass::wait_for(id<MTLFence> fence) {
    REQUIRE(stages[0].work.empty() && !fenced,
            "waitForFence: came after work that it does not cover");
    waits.insert({state_of<Fence>(fence).identity, was_updated});
}

void Pass::update(id<MTLFence> fence) {
    fenced = true;
    signals.insert({state_of<Fence>(fence).identity, was_updated});
}

void Pass::add(std::function<void(Pass &)> work) {
    stages.back().work.push_back(std::move(work));
    if (!concurrent) {
        add_barrier();
    }
}

void Pass::add_barrier() {
    if (!stages.back().work.empty()) {
        stages.emplace_back();
    }
}

bool Pass::traces(const Buffer &buffer) const {
    return *buffer.aliased ||
           (running->work.size() > 1 && running->written_buffers.count(buffer.identity));
}

void Pass::run() {
    static std::minstd_rand random;
    for (Stage &stage : stages) {
        running = &stage;
        std::shuffle(stage.work.begin(), stage.work.end(), random);
        for (auto &work : stage.work) {
            work(*this);
            REQUIRE(!read.meets(stage.written) && !written.meets(stage.read) &&
                        !written.meets(stage.written),
                    "no barrier orders two dispatches that share bytes in a concurrent encoder");
            stage.read.add(std::exchange(read, {}));
            stage.written.add(std::exchange(written, {}));
        }
    }
    for (Stage &stage : stages) {
        read.add(stage.read);
        written.add(stage.written);
    }
}

void check_ordering(const std::deque<Pass> &passes) {
    const Pass &last = passes.back();
    auto awaited = last.waits;
    for (auto earlier = passes.rbegin() + 1; earlier != passes.rend(); ++earlier) {
        auto is_awaited = [&](const auto &event) { return awaited.count(event); };
        if (std::any_of(earlier->signals.begin(), earlier->signals.end(), is_awaited)) {
            awaited.insert(earlier->waits.begin(), earlier->waits.end());
            continue;
        }
        REQUIRE(!last.read.meets(earlier->written) && !last.written.meets(earlier->read) &&
                    !last.written.meets(earlier->written),
                "nothing orders two encoders that share bytes through different MTLBuffers");
    }
}

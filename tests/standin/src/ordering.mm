// Finds passes that touch the same bytes with nothing to order them. Metal tracks hazards for each
// buffer object, so that happens when two buffers cover the same pages.
#include "metal.h"

void Footprint::add(const void *address, size_t size) {
    auto at = reinterpret_cast<uintptr_t>(address), end = at + size;
    while (at < end) {
        auto &chunk = chunks_[at / chunk_size];
        do {
            chunk[at++ % chunk_size] = true;
        } while (at < end && at % chunk_size);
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
    }
    signals.insert({identity, writes ? was_written : was_read});
}

void Pass::wait_for(id<MTLFence> fence) {
    REQUIRE(work.empty() && !fenced, "waitForFence: came after work that it does not cover");
    waits.insert({state_of<Fence>(fence).identity, was_updated});
}

void Pass::update(id<MTLFence> fence) {
    fenced = true;
    signals.insert({state_of<Fence>(fence).identity, was_updated});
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

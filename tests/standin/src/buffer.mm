#include "metal.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

@interface StandinBuffer : NSObject <MTLBuffer>
@end

namespace {

// Holds no pointer to a buffer, which would hide it from LeakSanitizer.
struct Extents {
    struct Extent {
        uintptr_t first_page, last_page;
        std::shared_ptr<std::atomic<bool>> aliased;
    };
    std::mutex lock;
    std::map<uint64_t, Extent> live;
};

Extents &extents = *new Extents;

size_t whole_pages(size_t length) {
    size_t page = getpagesize();
    return (length + page - 1) / page * page;
}

id<MTLBuffer> make_buffer(void *bytes, size_t length, bool borrowed) {
    StandinBuffer *object = [StandinBuffer new];
    auto &buffer = attach<Buffer>(object);
    buffer.bytes = static_cast<char *>(bytes);
    buffer.length = length;
    buffer.borrowed = borrowed;
    buffer.aliased = std::make_shared<std::atomic<bool>>(false);
    count(borrowed ? "wraps" : "buffers");
    count("live_buffers");

    uintptr_t start = reinterpret_cast<uintptr_t>(bytes), page = getpagesize();
    Extents::Extent extent{start / page, (start + length - 1) / page, buffer.aliased};
    std::lock_guard guard(extents.lock);
    for (auto &[identity, other] : extents.live) {
        if (other.first_page <= extent.last_page && extent.first_page <= other.last_page) {
            *other.aliased = *extent.aliased = true;
        }
    }
    extents.live[buffer.identity] = extent;
    return object;
}

} // namespace

uint64_t new_resource_id() {
    static std::atomic<uint64_t> last;
    return ++last;
}

id<MTLBuffer> new_buffer(NSUInteger length) {
    REQUIRE(length > 0, "a buffer of length 0");
    REQUIRE(length <= max_buffer_length, "a buffer of %lu bytes is over maxBufferLength", length);
    if (fault("allocation")) {
        return nil;
    }
    void *bytes = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) {
        return nil;
    }
    ASAN_POISON_MEMORY_REGION(static_cast<char *>(bytes) + length, whole_pages(length) - length);
    return make_buffer(bytes, length, false);
}

id<MTLBuffer> new_wrapping_buffer(void *bytes, NSUInteger length, id deallocator) {
    REQUIRE(length > 0, "a buffer of length 0");
    REQUIRE(length <= max_buffer_length, "a buffer of %lu bytes is over maxBufferLength", length);
    // msync refuses an address inside a page, and pages that are not mapped.
    if (length != whole_pages(length) || msync(bytes, length, MS_ASYNC) || fault("allocation")) {
        return nil;
    }
    id<MTLBuffer> buffer = make_buffer(bytes, length, true);
    state_of<Buffer>(buffer).deallocator = deallocator;
    return buffer;
}

Buffer::~Buffer() {
    {
        std::lock_guard guard(extents.lock);
        extents.live.erase(identity);
    }
    if (!borrowed) {
        ASAN_UNPOISON_MEMORY_REGION(bytes + length, whole_pages(length) - length);
        munmap(bytes, length);
    } else if (deallocator.get()) {
        ((void (^)(void *, NSUInteger))deallocator.get())(bytes, length);
    }
    count("live_buffers", -1);
}

@implementation StandinBuffer
- (void *)contents {
    return self.storageMode == MTLStorageModeShared ? state_of<Buffer>(self).bytes : nullptr;
}
- (id<MTLDevice>)device {
    return the_device();
}
- (MTLStorageMode)storageMode {
    return state_of<Buffer>(self).storage_mode;
}
- (NSUInteger)length {
    return state_of<Buffer>(self).length;
}
@end

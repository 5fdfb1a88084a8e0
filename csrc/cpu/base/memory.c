#include "cpu/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/base/lock.h"
#include "core/base/system.h"

#define ALIGNMENT 64
#define HUGE_PAGE_SIZE (2 << 20)

/* malloc keeps a freed block for as long as any block above it lives, so large ones are mapped. */
#define SMALLEST_MAPPED_SIZE (128 << 10)

/* A new mapping faults on every page, so the latest freed ones are kept for reuse. */
#define MOST_CACHED_BYTES (64 << 20)

typedef struct {
    char *block;
    int64_t size;
} mapping;

/* Under the core's lock, oldest first. */
static mapping cached[MOST_CACHED_BYTES / SMALLEST_MAPPED_SIZE];
static int64_t cached_count, cached_bytes;

static int64_t alignment_for(int64_t size) {
    return size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : ALIGNMENT;
}

/* Sizes within an eighth of each other share mappings. It includes room to align the block. */
static int64_t mapping_size(int64_t size) {
    int64_t octave = INT64_C(1) << (63 - __builtin_clzll((uint64_t)size));
    return mpsx_round_up(size, octave / 8) + (size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : 0);
}

static mapping remove_cached(int64_t index) {
    mapping removed = cached[index];
    cached_bytes -= removed.size;
    memmove(cached + index, cached + index + 1, (size_t)(--cached_count - index) * sizeof *cached);
    return removed;
}

static char *take_cached(int64_t size) {
    char *block = NULL;
    mpsx_lock();
    for (int64_t index = cached_count - 1; index >= 0 && !block; index--) {
        block = cached[index].size == size ? remove_cached(index).block : NULL;
    }
    mpsx_unlock();
    return block;
}

static void unmap_or_cache(mapping freed) {
    if (freed.size > MOST_CACHED_BYTES) {
        munmap(freed.block, (size_t)freed.size);
        return;
    }
    mpsx_lock();
    while (cached_bytes + freed.size > MOST_CACHED_BYTES) {
        mapping oldest = remove_cached(0);
        mpsx_unlock();
        munmap(oldest.block, (size_t)oldest.size);
        mpsx_lock();
    }
    cached[cached_count++] = freed;
    cached_bytes += freed.size;
    mpsx_unlock();
}

static char *align(char *block, int64_t size) {
    return block + -(uintptr_t)block % (uintptr_t)alignment_for(size);
}

static char *map_block(int64_t size, bool zeroed) {
    char *block = take_cached(mapping_size(size));
    if (block) {
        memset(align(block, size), 0, zeroed ? (size_t)size : 0);
        return block;
    }
    block = mmap(NULL, (size_t)mapping_size(size), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE_SIZE) {
        madvise(align(block, size), (size_t)size, MADV_HUGEPAGE);
    }
#endif
    return block;
}

void *mpsx_cpu_allocate_block(int64_t size, bool zeroed, char **address) {
    size_t padded_size = (size_t)size + ALIGNMENT - 1;
    char *block = size >= SMALLEST_MAPPED_SIZE ? map_block(size, zeroed)
                  : zeroed                     ? calloc(1, padded_size)
                                               : malloc(padded_size);
    if (block) {
        *address = align(block, size);
    }
    return block;
}

void mpsx_cpu_free_block(void *block, int64_t size) {
    if (block && size >= SMALLEST_MAPPED_SIZE) {
        unmap_or_cache((mapping){block, mapping_size(size)});
    } else {
        free(block);
    }
}

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed) {
    memory->state = mpsx_cpu_allocate_block(memory->size, zeroed, &memory->address);
    if (!memory->state) {
        return mpsx_fail(MPSX_ERROR_MEMORY, "the host is out of memory for %" PRId64 " bytes",
                         memory->size);
    }
    return MPSX_OK;
}

void mpsx_cpu_free(mpsx_memory *memory) {
    mpsx_cpu_free_block(memory->state, memory->size);
}

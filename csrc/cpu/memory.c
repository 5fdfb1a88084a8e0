#include "cpu/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/error.h"

#define ALIGNMENT 64
#define HUGE_PAGE_SIZE (2 << 20)

static char *align(char *address, uintptr_t alignment) {
    return address + -(uintptr_t)address % alignment;
}

void *mpsx_cpu_allocate_block(int64_t size, bool zeroed, char **address) {
    /* Aligned by hand because only calloc knows which pages are zero already. */
    size_t alignment = size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : ALIGNMENT;
    size_t padded_size = (size_t)size + alignment - 1;
    char *block = zeroed ? calloc(1, padded_size) : malloc(padded_size);
    if (!block) {
        return NULL;
    }
    *address = align(block, alignment);
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE_SIZE) {
        madvise(*address, (size_t)size, MADV_HUGEPAGE);
    }
#endif
    return block;
}

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed) {
    memory->state = mpsx_cpu_allocate_block(memory->size, zeroed, &memory->address);
    if (!memory->state) {
        return mpsx_fail(MPSX_ERROR_MEMORY, "the host is out of memory for %" PRId64 " bytes",
                         memory->size);
    }
    return MPSX_OK;
}

mpsx_status mpsx_cpu_wrap(mpsx_memory *memory) {
    memory->state = NULL;
    return MPSX_OK;
}

void mpsx_cpu_free(mpsx_memory *memory) {
    free(memory->state);
}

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

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed) {
    /* Aligned by hand because only calloc knows which pages are zero already. */
    size_t alignment = memory->size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : ALIGNMENT;
    size_t size = (size_t)memory->size + alignment - 1;
    char *block = zeroed ? calloc(1, size) : malloc(size);
    if (!block) {
        return mpsx_fail(MPSX_ERROR_MEMORY, "the host is out of memory for %" PRId64 " bytes",
                         memory->size);
    }
    memory->state = block;
    memory->address = align(block, alignment);
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE_SIZE) {
        madvise(memory->address, (size_t)memory->size, MADV_HUGEPAGE);
    }
#endif
    return MPSX_OK;
}

mpsx_status mpsx_cpu_wrap(mpsx_memory *memory) {
    memory->state = NULL;
    return MPSX_OK;
}

void mpsx_cpu_free(mpsx_memory *memory) {
    free(memory->state);
}

/* Host memory for arrays and for the back end's own use. */
#pragma once

#include "core/array/memory.h"

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed);
void mpsx_cpu_free(mpsx_memory *memory);

/* Sets `address`, aligned to 64 bytes or more. Returns the block to free, or NULL. */
void *mpsx_cpu_allocate_block(int64_t size, bool zeroed, char **address);
/* `size` is the one that was asked for. A NULL block does nothing. */
void mpsx_cpu_free_block(void *block, int64_t size);

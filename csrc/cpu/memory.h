/* The CPU's entries for memory in its mpsx_backend. */
#ifndef MPSX_CPU_MEMORY_H
#define MPSX_CPU_MEMORY_H

#include "core/memory.h"

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed);
mpsx_status mpsx_cpu_wrap(mpsx_memory *memory);
void mpsx_cpu_free(mpsx_memory *memory);

/* Memory for the back end's own use, aligned to 64 bytes or more. Returns what to free, or NULL. */
void *mpsx_cpu_allocate_block(int64_t size, bool zeroed, char **address);

#endif

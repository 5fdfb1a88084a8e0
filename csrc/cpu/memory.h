/* The CPU's entries for memory in its mpsx_backend. */
#ifndef MPSX_CPU_MEMORY_H
#define MPSX_CPU_MEMORY_H

#include "core/memory.h"

mpsx_status mpsx_cpu_allocate(mpsx_memory *memory, bool zeroed);
mpsx_status mpsx_cpu_wrap(mpsx_memory *memory);
void mpsx_cpu_free(mpsx_memory *memory);

#endif

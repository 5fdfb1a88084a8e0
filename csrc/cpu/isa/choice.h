/* The instruction set in use. */
#pragma once

#include "cpu/kernels/interface.h"

/* Set once the device is open. */
extern __attribute__((visibility("hidden"))) mpsx_cpu_kernels mpsx_cpu_isa;

/* Takes the set that MPSX_CPU_ISA names, or the best that the processor has. */
mpsx_status mpsx_cpu_choose_isa(void);

extern const mpsx_cpu_kernels mpsx_cpu_portable_kernels, mpsx_cpu_avx2_kernels,
    mpsx_cpu_avx512bw_kernels, mpsx_cpu_avx512_kernels, mpsx_cpu_neon_kernels,
    mpsx_cpu_neon_dot_kernels;

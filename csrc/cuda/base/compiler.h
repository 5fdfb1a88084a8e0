/* CUDA source to machine code, with NVRTC. None of this needs a GPU. */
#pragma once

#include "mpsx.h"

/* The caller frees `bytes`. */
typedef struct {
    char *bytes;
    size_t size;
} mpsx_cuda_cubin;

/* For one of mpsx's own kernels, whose source includes nothing. Goes through the disk cache. */
mpsx_status mpsx_cuda_compile_cached(const char *name, const char *source, int architecture,
                                     mpsx_cuda_cubin *cubin);

/* For a user's kernel, which may include the toolkit's headers. `symbol` is the entry point's name
 * in the machine code; the caller frees it. */
mpsx_status mpsx_cuda_compile_user(const char *entry_point, const char *source, int architecture,
                                   mpsx_cuda_cubin *cubin, char **symbol);

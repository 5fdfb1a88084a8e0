/* Finds and opens the toolkit's libraries, NVRTC and cuBLAS, in versions that suit the GPUs. */
#pragma once

#include <limits.h>

#include "mpsx.h"

mpsx_status mpsx_cuda_open_nvrtc(void);
mpsx_status mpsx_cuda_open_cublas(void);

/* Once the driver and NVRTC are open: whether mpsx's kernels can be compiled for that GPU. A
 * failure is MPSX_ERROR_UNAVAILABLE, and names the cure. */
mpsx_status mpsx_cuda_check_gpu(int ordinal);

/* Once NVRTC is open: the directory that holds it. False if that cannot be told. */
bool mpsx_cuda_nvrtc_directory(char directory[PATH_MAX]);

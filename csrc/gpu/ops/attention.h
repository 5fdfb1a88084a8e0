/* What a back end's own attention kernel shares with the portable ones. */
#pragma once

#include "gpu/base/planner.h"

/* The arguments for one slice, and tiles of that many queries. */
AttentionArguments mpsx_gpu_describe_attention(const mpsx_attention_command *attention,
                                               int64_t command, int64_t tile_queries);

#define MPSX_GPU_MAX_MMA_HEAD 256

/* Whether its sizes are within the limits of the kernels on matrix units. */
bool mpsx_gpu_fits_mma(const mpsx_attention_command *attention);

/* HAS_PLAIN_SCORES of kernels/attention/strips.h. */
bool mpsx_gpu_has_plain_scores(const mpsx_attention_command *attention);

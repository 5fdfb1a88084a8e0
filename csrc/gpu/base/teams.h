/* Shares out rows among the teams of threads that reduce them. */
#pragma once

#include "gpu/base/layout.h"

/* How much of a row a thread reads at once. */
#define MPSX_GPU_PASS_PER_THREAD (ROW_RUNS * FLOAT_RUN)

/* Unsliced teams in which a thread has about `per_thread` of a row. */
Teams mpsx_gpu_teams(int64_t rows, int64_t length, int64_t per_thread);
/* Slices the rows, where that helps to fill the GPU. */
void mpsx_gpu_slice_rows(const mpsx_gpu_planner *planner, Teams *teams);
int64_t mpsx_gpu_team_groups(const Teams *teams);

/* Whether neighbouring rows of array 1 are closer than a row's elements, which are `stride` apart.
 * Then a thread to a row reads best. */
bool mpsx_gpu_lies_across(const mpsx_gpu_axes *rows, int64_t stride);

/* With unsliced teams. */
RowArguments mpsx_gpu_row_arguments(const mpsx_row_command *row);

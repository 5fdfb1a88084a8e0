/* Shares out rows among teams. A team is the threads that reduce one row, or one slice of a row. */
#pragma once

#include "gpu/base/layout.h"

/* How much of a row a thread reads at once. */
#define MPSX_GPU_PASS_PER_THREAD (ROW_RUNS * FLOAT_RUN)

/* A team for each whole row, in which a thread has about `per_thread` elements. */
Teams mpsx_gpu_teams(int64_t rows, int64_t length, int64_t per_thread);
/* Slices the rows, where that helps to fill the GPU. */
void mpsx_gpu_slice_rows(const mpsx_gpu_planner *planner, Teams *teams);
int64_t mpsx_gpu_team_groups(const Teams *teams);

/* Whether the source's rows lie closer together than the elements of a row, which are `stride`
 * apart. If so, reads are fastest with one thread for each row. The source is array 1 of `rows`. */
bool mpsx_gpu_lies_across(const mpsx_gpu_axes *rows, int64_t stride);

/* Its teams have whole rows. */
RowArguments mpsx_gpu_row_arguments(const mpsx_row_command *row);

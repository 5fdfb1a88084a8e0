/* Moves the elements that indices pick, for gathers and scatters, and checks the indices. */
#pragma once

#include "cpu/access/indices.h"

/* The command's indices have the shape (I,), or with `are_along` that of its result. */
void mpsx_cpu_move_picks(const mpsx_index_command *command, bool scatters, bool are_along,
                         mpsx_cpu_context *context);

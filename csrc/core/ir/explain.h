/* A command in words. */
#pragma once

#include "core/ir/command.h"

/* Whether it does the work of several kernels. */
bool mpsx_is_fused(const mpsx_command *command);

/* Its op and result, and what it has taken in. `label` may be NULL, and `size` is not 0. */
void mpsx_explain_command(const mpsx_command *command, const char *label, char *text, size_t size);

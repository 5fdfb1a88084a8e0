/* Gives each elementwise command that overwrites all of a temporary a new one instead. So `x += y`
 * fuses as `x = x + y` does, and memory planning puts it back in place. */
#pragma once

#include "core/ir/ir.h"

/* For the commands from `first` on. No command before those uses any of their temporaries. */
void mpsx_rename_overwritten(mpsx_ir *ir, int64_t first);

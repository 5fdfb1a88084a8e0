/* Stores the temporaries between convolutions with their channels last, which is how every back end
 * convolves fastest. Each view of them gets new strides, so no command is added. */
#pragma once

#include "core/ir/ir.h"

/* For the commands from `first` on. No command before those uses any of their temporaries. */
void mpsx_put_channels_last(mpsx_ir *ir, int64_t first);

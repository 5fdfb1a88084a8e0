/* Moves an elementwise command into the end of the product or convolution whose result it alone
 * reads. */
#pragma once

#include "core/ir/uses.h"

/* It leaves NULL in place of the commands that it removes. */
void mpsx_fuse_epilogues(const mpsx_uses *uses);

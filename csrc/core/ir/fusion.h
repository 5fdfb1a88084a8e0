/* Fuses elementwise commands and copies into the elementwise command, copy or reduction that alone
 * reads them. */
#pragma once

#include "core/ir/uses.h"

/* It leaves NULL in place of the commands that it removes. */
void mpsx_fuse_expressions(const mpsx_uses *uses);

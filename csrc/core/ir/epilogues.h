/* Moves a command into the end of the one whose result it alone reads. Both functions leave NULL in
 * place of the commands that they remove. */
#pragma once

#include "core/ir/uses.h"

/* A sum into a product or a convolution, and a ReLU into a convolution. */
void mpsx_fuse_epilogues(const mpsx_uses *uses);
/* A copy that moves whole rows, as in a concatenation or a swap of heads and tokens. */
void mpsx_fuse_copies(const mpsx_uses *uses);

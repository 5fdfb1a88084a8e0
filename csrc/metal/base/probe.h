/* Finds out whether the tile layer may use the GPU's matrix units. */
#pragma once

#include "metal/base/device.h"

/* Runs one tiny kernel, and waits for it. If anything fails, the answer is no. */
bool mpsx_metal_probe_tiles(id<MTLDevice> gpu);

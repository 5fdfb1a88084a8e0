/* Users' own kernels. */
#pragma once

#include "metal/base/steps.h"

mpsx_status mpsx_metal_compile_custom(mpsx_device *device, const mpsx_custom *custom,
                                      void **function);
void mpsx_metal_free_custom(mpsx_device *device, void *function);
mpsx_status mpsx_metal_plan_custom(mpsx_metal_plan *plan, const mpsx_custom_command *custom);

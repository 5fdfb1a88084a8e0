/* A convolution in which each thread does its own sums. */
#pragma once

#include "gpu/ops/windows/windows.h"

mpsx_status mpsx_gpu_plan_direct_convolution(mpsx_gpu_planner *planner,
                                             const mpsx_convolution_command *convolution);

/* Decides where a plan's steps need barriers, and where a new command buffer starts. */
#pragma once

#include "metal/base/steps.h"

/* `list` is what the plan was made from. */
mpsx_status mpsx_metal_schedule(mpsx_metal_plan *plan, const mpsx_command_list *list);

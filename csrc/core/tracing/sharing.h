/* Drops each call that would compute again what an earlier one has. */
#pragma once

#include "core/tracing/graph.h"

mpsx_status mpsx_share_common_calls(mpsx_graph *graph);

/* What the core asks of a back end while it prepares commands. Any thread may call these. */
#pragma once

#include "core/ir/command.h"

typedef struct mpsx_target {
    /* Optional: the size of the command's `workspace`. Memory is not planned yet, so the answer may
     * depend on how the operands are aligned, but not on their addresses or their memories' sizes.
     */
    int64_t (*workspace_bytes)(const mpsx_device *device, const mpsx_command *command);

    /* If not 0: softmax and the norms become reductions and a map, where rows that are longer than
     * this lie side by side, in an array of at least that many elements. */
    int64_t longest_column, fewest_column_elements;

    /* Whether argmax takes bools as they are. */
    bool searches_bools;

    /* Whether a custom kernel comes as `source` and `entry_point`, and not as `function`. */
    bool takes_source;
    /* Also checks `threadgroup`, which is filled in. Fails with MPSX_ERROR_COMPILE and the log. */
    mpsx_status (*compile_custom)(mpsx_device *device, const mpsx_custom *custom, void **function);
    void (*free_custom)(mpsx_device *device, void *function);
} mpsx_target;

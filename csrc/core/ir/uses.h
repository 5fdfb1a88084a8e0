/* Who reads and writes what, among the commands from `first` on. No command before those uses any
 * of their temporaries. */
#pragma once

#include "core/ir/ir.h"

typedef struct {
    mpsx_ir *ir;
    int64_t first;
    /* For each command and the end: how many before it write to more than temporaries. */
    int64_t *outside_writes;
} mpsx_uses;

/* Drops the commands whose results nobody reads, and counts the others' uses of each temporary. */
mpsx_status mpsx_find_uses(mpsx_uses *uses, mpsx_ir *ir, int64_t first);

/* The place of the only command that writes the view's memory, if that is a temporary which has no
 * other reader, and the command could as well run at `place`. Otherwise -1. */
int64_t mpsx_find_movable_writer(const mpsx_uses *uses, const mpsx_view *view, int64_t place);

/* Whether writing `out` might change `source`, where the counts would not have told. */
bool mpsx_may_clobber(const mpsx_view *out, const mpsx_view *source, bool allows_in_place);

/* Adds `change` to the count of reads of each temporary that the command reads. */
void mpsx_count_reads(const mpsx_command *command, int64_t change);

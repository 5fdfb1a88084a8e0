/* The record that `mpsx check` leaves: the calls of Apple's kernels that passed on this Mac, and
 * how some of them timed against the portable kernels.
 *
 * A call is a key and its shapes, such as "9x20,20x11T,9x11". Two calls are alike if they differ
 * only in lengths above 1. A length of 1 often selects another kernel, so it stands for no other.
 */
#pragma once

#include "mpsx.h"

/* Raise it when a line comes to stand for calls that earlier checks did not make. */
#define MPSX_METAL_RECORD_VERSION 2

typedef struct mpsx_metal_entry mpsx_metal_entry;

typedef struct {
    mpsx_metal_entry *entries; /* sorted by key */
    size_t count;
} mpsx_metal_record;

/* `record` starts zeroed, and is to be freed also after a failure. A file that cannot be opened
 * leaves it empty. */
mpsx_status mpsx_metal_record_read(mpsx_metal_record *record, const char *path);
void mpsx_metal_record_free(mpsx_metal_record *record);

/* Whether a like call passed that was at least as long on every axis, and the nearest like call
 * that was timed, if any, was not slower than the portable kernel. */
bool mpsx_metal_record_favors(const mpsx_metal_record *record, const char *key, const char *shapes);

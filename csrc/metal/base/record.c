#include "metal/base/record.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/error.h"
#include "core/base/system.h"

#define MAX_ENTRIES 65536

typedef enum { PASSED, FASTER, SLOWER } verdict;

static const char *const verdict_names[] = {
    [PASSED] = "passed",
    [FASTER] = "faster",
    [SLOWER] = "slower",
};

struct mpsx_metal_entry {
    char *line; /* owns the text of `key` and `shapes` */
    const char *key, *shapes;
    verdict verdict;
};

/* Lines are "VERDICT KEY SHAPES"; any other is ignored. */
static bool parse_entry(char *line, mpsx_metal_entry *entry) {
    char *rest;
    const char *word = strtok_r(line, " \n", &rest);
    entry->line = line;
    entry->key = word == NULL ? NULL : strtok_r(NULL, " \n", &rest);
    entry->shapes = entry->key == NULL ? NULL : strtok_r(NULL, " \n", &rest);
    for (size_t i = 0; entry->shapes != NULL && i < MPSX_COUNT_OF(verdict_names); i++) {
        if (strcmp(word, verdict_names[i]) == 0) {
            entry->verdict = (verdict)i;
            return true;
        }
    }
    return false;
}

static mpsx_status read_entries(mpsx_metal_record *record, FILE *file) {
    char text[1024];
    size_t capacity = 0;
    while (record->count < MAX_ENTRIES && fgets(text, sizeof text, file) != NULL) {
        if (record->count == capacity) {
            capacity = 2 * capacity + 64;
            mpsx_metal_entry *grown = realloc(record->entries, capacity * sizeof *grown);
            if (grown == NULL) {
                return mpsx_fail_host_memory();
            }
            record->entries = grown;
        }
        char *line = strdup(text);
        if (line == NULL) {
            return mpsx_fail_host_memory();
        }
        if (parse_entry(line, &record->entries[record->count])) {
            record->count++;
        } else {
            free(line);
        }
    }
    return MPSX_OK;
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const mpsx_metal_entry *)left)->key, ((const mpsx_metal_entry *)right)->key);
}

mpsx_status mpsx_metal_record_read(mpsx_metal_record *record, const char *path) {
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        return MPSX_OK;
    }
    mpsx_status status = read_entries(record, file);
    fclose(file);
    if (record->count > 0) {
        qsort(record->entries, record->count, sizeof *record->entries, compare_keys);
    }
    return status;
}

void mpsx_metal_record_free(mpsx_metal_record *record) {
    for (size_t i = 0; i < record->count; i++) {
        free(record->entries[i].line);
    }
    free(record->entries);
}

/* The first entry whose key does not sort before `key`. */
static size_t first_entry(const mpsx_metal_record *record, const char *key) {
    size_t low = 0, high = record->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(record->entries[middle].key, key) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static double take_length(const char **text) {
    double length = 0;
    for (; isdigit((unsigned char)**text); ++*text) {
        length = 10 * length + (**text - '0');
    }
    return length;
}

typedef struct {
    bool is_within;  /* no length is above the one that was tried */
    double distance; /* the product of the lengths' ratios, each taken as 1 or more */
} comparison;

/* False unless the shapes are alike. */
static bool compare_shapes(const char *asked, const char *tried, comparison *result) {
    *result = (comparison){.is_within = true, .distance = 1};
    do {
        double length = take_length(&asked), limit = take_length(&tried);
        if (length != limit) {
            if (length <= 1 || limit <= 1) {
                return false;
            }
            result->is_within &= length < limit;
            result->distance *= length < limit ? limit / length : length / limit;
        }
        if (*asked != *tried++) {
            return false;
        }
    } while (*asked++ != '\0');
    return true;
}

bool mpsx_metal_record_favors(const mpsx_metal_record *record, const char *key,
                              const char *shapes) {
    bool has_passed = false, is_slower = false;
    double nearest = INFINITY;
    for (size_t i = first_entry(record, key);
         i < record->count && strcmp(record->entries[i].key, key) == 0; i++) {
        const mpsx_metal_entry *entry = &record->entries[i];
        comparison found;
        if (!compare_shapes(shapes, entry->shapes, &found)) {
            continue;
        }
        if (entry->verdict == PASSED) {
            has_passed |= found.is_within;
        } else if (found.distance < nearest) {
            nearest = found.distance;
            is_slower = entry->verdict == SLOWER;
        }
    }
    return has_passed && !is_slower;
}

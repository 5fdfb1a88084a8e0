#include "metal/base/wrappers.h"

#include <stdlib.h>
#include <string.h>

#define MAX_WRAPPERS 256

typedef struct {
    mpsx_metal_wrapper_key key;
    void *array; /* retained */
} wrapper;

struct mpsx_metal_wrappers {
    int32_t count, capacity, next_victim;
    wrapper entries[];
};

id mpsx_metal_find_wrapper(const mpsx_metal_wrappers *cache, const mpsx_metal_wrapper_key *key) {
    for (int32_t i = 0; cache != NULL && i < cache->count; i++) {
        if (memcmp(&cache->entries[i].key, key, sizeof *key) == 0) {
            return (__bridge id)cache->entries[i].array;
        }
    }
    return nil;
}

/* An entry to fill: a new one, or once there are enough the oldest. NULL if out of memory. */
static wrapper *vacant_wrapper(mpsx_metal_wrappers **link) {
    mpsx_metal_wrappers *cache = *link;
    int32_t count = cache != NULL ? cache->count : 0;
    if (count == MAX_WRAPPERS) {
        wrapper *victim = &cache->entries[cache->next_victim];
        cache->next_victim = (cache->next_victim + 1) % MAX_WRAPPERS;
        (void)(__bridge_transfer id)victim->array;
        return victim;
    }
    if (cache == NULL || count == cache->capacity) {
        int32_t capacity = count > 0 ? 2 * count : 2;
        cache = realloc(cache, sizeof *cache + (size_t)capacity * sizeof *cache->entries);
        if (cache == NULL) {
            return NULL;
        }
        cache->capacity = capacity;
        cache->next_victim = 0;
        *link = cache;
    }
    cache->count = count + 1;
    return &cache->entries[count];
}

mpsx_status mpsx_metal_keep_wrapper(mpsx_metal_wrappers **cache, const mpsx_metal_wrapper_key *key,
                                    id array) {
    wrapper *entry = vacant_wrapper(cache);
    if (entry == NULL) {
        return mpsx_fail_host_memory();
    }
    *entry = (wrapper){.key = *key, .array = (__bridge_retained void *)array};
    return MPSX_OK;
}

void mpsx_metal_free_wrappers(mpsx_metal_wrappers *cache) {
    for (int32_t i = 0; cache != NULL && i < cache->count; i++) {
        (void)(__bridge_transfer id)cache->entries[i].array;
    }
    free(cache);
}

/* An elementwise expression. */
#define REDUCES 0
#include "gpu/kernels/expressions/evaluate.h"

KERNEL(portable_elementwise, GROUP_THREADS, ExpressionArguments, WRITES(out_bytes, 1),
       SOURCE_PARAMETERS) {
    BEGIN_KERNEL_EARLY;
    FIND_SOURCES(buffers);
    Places places[IN_FLIGHT] = {};
    bool is_inside[IN_FLIGHT];
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
        INDEX number = ((INDEX)group * IN_FLIGHT + k) * GROUP_THREADS + (INDEX)member;
        is_inside[k] = number < (INDEX)args.results;
        places[k] = advance(places[k], args, 0, RANK, is_inside[k] ? number : 0);
#ifdef IS_TILED
        is_inside[k] = is_inside[k] && places[k].at[TILE_COLUMN] < (INDEX)args.limits[0] &&
                       places[k].at[TILE_ROW] < (INDEX)args.limits[1];
#endif
    }
    follow_earlier_kernels();
    Item items[IN_FLIGHT] = {};
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
        if (is_inside[k]) {
            items[k] = fetch_item(args, buffers, places[k]);
        }
    }
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
        if (is_inside[k]) {
            Value values[RUN];
            UNROLL
            for (int i = 0; i < RUN; i++) {
                values[i] = evaluate(args, items[k], i);
            }
            store_item(args, out_bytes, places[k].at[0], RUN, values);
        }
    }
}

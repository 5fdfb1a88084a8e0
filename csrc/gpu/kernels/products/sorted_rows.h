/* Cuts rows that are sorted by their matrix into tiles.
 *
 * They are cut at every TILED_SIDE-th, and where the matrix changes. There is a tile for each cut
 * of the first kind, and then one for each matrix, which may be empty. */
#define PICKS SORTED_PICKS
#include "gpu/kernels/products/product.h"

/* The first place from `low` up to `high` whose index is that or greater, or else `high`. */
FUNCTION long find_place(const device IndexEntry *sorted, long low, long high, long index) {
    while (low < high) {
        long middle = (low + high) / 2;
        bool is_before = sorted[middle].index < index;
        low = is_before ? middle + 1 : low;
        high = is_before ? high : middle;
    }
    return low;
}

FUNCTION Tile find_tile(constant Product &product, long group, int columns,
                        const device IndexEntry *sorted) {
    Tile tile = tile_of(product, group, TILED_SIDE, columns);
    long count = product.picks.count;
    tile.sorted = sorted;
    if (tile.row >= count) {
        long matrix = (tile.row - count) / TILED_SIDE;
        tile.row = find_place(sorted, 0, count, matrix);
        if (tile.row % TILED_SIDE == 0 || tile.row == count || sorted[tile.row].index != matrix) {
            tile.row_end = tile.row;
            return tile;
        }
    }
    long matrix = sorted[tile.row].index;
    long cut = smaller((tile.row / TILED_SIDE + 1) * TILED_SIDE, count);
    tile.row_end = find_place(sorted, tile.row, cut, matrix + 1);
    pick_matrix(tile, matrix);
    return tile;
}

// What one warp of a linear layer hands to its block: its share of 8 pairs of outputs, for up to 8 rows of x.

INLINE float sum_of_four_lanes(float value) {
    value += __shfl_xor_sync(WARP, value, 1);
    return value + __shfl_xor_sync(WARP, value, 2);
}

struct Tile {
    float sums[16][8];  // [the first outputs of the pairs, then the second ones][row]
    float squares[8];   // of each row of x, for RMSNorm

    // Lanes 4g to 4g + 3 each have a part of row g's.
    INLINE void set_squares(float part) {
        float whole = sum_of_four_lanes(part);
        if (threadIdx.x % 4 == 0) squares[threadIdx.x % 32 / 4] = whole;
    }
};

// Without tensor cores, lanes 4g to 4g + 3 each hold a part of pair g's sums for every row.
struct LaneSums {
    float sums[2][8] = {};

    INLINE void store(Tile& tile, int rows) const {
        int g = threadIdx.x % 32 / 4;
#pragma unroll
        for (int row = 0; row < 8; row++) {
            if (row == rows) break;
            float first = sum_of_four_lanes(sums[0][row]), second = sum_of_four_lanes(sums[1][row]);
            if (threadIdx.x % 4 == 0) tile.sums[g][row] = first, tile.sums[g + 8][row] = second;
        }
    }
};

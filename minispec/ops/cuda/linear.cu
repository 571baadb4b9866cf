// A linear layer for a few rows, with the RMSNorm before it and the SwiGLU or RoPE after it.
//
// Weights lie as in the checkpoint, [outputs, inputs], each row padded with zeros to a multiple of 8.
// A block makes 8 pairs of outputs for 8 rows of x, and its warps share out the inputs. That tile is
// the tensor cores' own, so 8 rows take the very instructions that one row takes. A lane asks for
// several steps' weights before it uses any, which keeps enough bytes in flight to fill the memory bus.
//
// Lane 4g + t reads both weight rows of pair g, and row g of x, at inputs 8t to 8t + 7 of every 32.
// The order of a sum so depends on the layer's shape, and not on which rows come with it.

constexpr int MOST_WARPS = 16;
constexpr bool TENSOR_CORES = __CUDA_ARCH__ >= 800 && sizeof(Weights) < sizeof(Eight_float32);
constexpr int STEPS = TENSOR_CORES ? 4 : 2;  // of 32 inputs, loaded together: as many as the registers hold

typedef float Tile[16][8];  // [first outputs of the 8 pairs, then second outputs][row]

// Tensor cores read 11 bits of a number. That is all of a bfloat16, float16 or int8 weight,
// and x goes through in two parts, which keep 22 of its 24 bits.
struct TensorSums {
    float high[4] = {}, low[4] = {};

    INLINE void add(const Weights& first, const Weights& second, const Eight_float32& x) {
#pragma unroll
        for (int i = 0; i < 8; i += 2) {
            float w[4] = {first[i], second[i], first[i + 1], second[i + 1]};
            float leading[2] = {leading_bits(x[i]), leading_bits(x[i + 1])};
            float rest[2] = {x[i] - leading[0], x[i + 1] - leading[1]};
            mma(high, w, leading);
            mma(low, w, rest);
        }
    }

    INLINE void store(Tile& tile, int g, int t) const {
#pragma unroll
        for (int i = 0; i < 4; i++) tile[g + i / 2 * 8][2 * t + i % 2] = high[i] + low[i];
    }

    static INLINE float leading_bits(float x) { return __uint_as_float(__float_as_uint(x) & 0xffffe000); }
};

// The same by ordinary arithmetic, for float32 weights and for cards before sm_80.
struct PlainSums {
    float sums[2][8] = {};

    INLINE void add(const Weights& first, const Weights& second, const Eight_float32& x) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
#pragma unroll
            for (int row = 0; row < 8; row++) {
                float input = __shfl_sync(WARP, x[i], 4 * row + threadIdx.x % 4);
                sums[0][row] = fmaf(first[i], input, sums[0][row]);
                sums[1][row] = fmaf(second[i], input, sums[1][row]);
            }
        }
    }

    INLINE void store(Tile& tile, int g, int t) const {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            float sum = sum_of_four_lanes(sums[i / 8][i % 8]);
            if (t == 0) tile[g + i / 8 * 8][i % 8] = sum;
        }
    }

    static INLINE float sum_of_four_lanes(float value) {
        value += __shfl_xor_sync(WARP, value, 1);
        return value + __shfl_xor_sync(WARP, value, 2);
    }
};

template <bool> struct Choose { typedef PlainSums Sums; };
template <> struct Choose<true> { typedef TensorSums Sums; };
typedef Choose<TENSOR_CORES>::Sums Sums;

// Numbers 8 * eighth onwards of a row. A RAGGED one, whose width isn't a multiple of 8, allows no wide loads.
INLINE Eight_float32 eight_of(const float* row, int eighth, int width) {
#if RAGGED
    float v[8];
#pragma unroll
    for (int i = 0; i < 8; i++) v[i] = 8 * eighth + i < width ? row[8 * eighth + i] : 0;
    return {{v[0], v[1], v[2], v[3]}, {v[4], v[5], v[6], v[7]}};
#else
    return reinterpret_cast<const Eight_float32*>(row)[eighth];
#endif
}

struct Linear {
    const float *x, *gain;  // without a gain there is no RMSNorm
    float eps;
    const Weights* weights;
    const float *scale, *bias;  // either may be missing
    int rows, inputs, outputs;

    // Adds up this lane's share of the products, and returns its share of the squares of its row of x.
    template <bool NORM> INLINE float sweep(Sums& sums, int first, int second, int row) const {
        int eighths = (inputs + 7) / 8;
        const Weights *firsts = weights + (Index)first * eighths, *seconds = weights + (Index)second * eighths;
        float squares = 0;
        for (int base = threadIdx.x / 32 * 4 * STEPS; base < eighths; base += blockDim.x / 32 * 4 * STEPS) {
            // Beyond the row's end a lane reads the end again and counts it as 0, so no load waits on a branch.
            int mine = base + threadIdx.x % 4;
            Weights a[STEPS], b[STEPS];
            Eight_float32 given[STEPS];
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                int eighth = min(mine + 4 * step, eighths - 1);
                a[step] = firsts[eighth].load();
                b[step] = seconds[eighth].load();
                given[step] = eight_of(x + (Index)row * inputs, eighth, inputs);
            }
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                Eight_float32 gains = {};
                if (NORM) gains = eight_of(gain, min(mine + 4 * step, eighths - 1), inputs);
                float v[8];
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    v[i] = mine + 4 * step < eighths ? given[step][i] : 0;
                    if (NORM) squares = fmaf(v[i], v[i], squares), v[i] *= gains[i];
                }
                sums.add(a[step], b[step], {{v[0], v[1], v[2], v[3]}, {v[4], v[5], v[6], v[7]}});
            }
        }
        return squares;
    }

    // Calls finish(row, pair, a, b) with the outputs first_of(pair, half) and `half` after it.
    template <class Finish> INLINE void run(int half, const Finish& finish) const {
        __shared__ Tile tiles[MOST_WARPS];
        __shared__ float squares[MOST_WARPS][8];
        // Blocks that read the same weights are neighbours, so a prompt's later rows find them in L2.
        int row_blocks = (rows + 7) / 8, row0 = blockIdx.x % row_blocks * 8, pair0 = blockIdx.x / row_blocks * 8;
        int pairs = (outputs + 1) / 2, warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

        // Where the tile sticks out, it repeats the last output or row.
        int first = first_of(min(pair0 + g, pairs - 1), half), second = min(first + half, outputs - 1);
        int row = min(row0 + g, rows - 1);
        Sums sums;
        float square = gain ? sweep<true>(sums, first, second, row) : sweep<false>(sums, first, second, row);
        sums.store(tiles[warp], g, t);
        square = PlainSums::sum_of_four_lanes(square);
        if (t == 0) squares[warp][g] = square;
        __syncthreads();

        for (int cell = threadIdx.x; cell < 64; cell += blockDim.x) {
            int p = cell % 8, r = cell / 8;
            if (pair0 + p >= pairs || row0 + r >= rows) continue;
            float a = 0, b = 0, total = 0;
            for (int w = 0; w < blockDim.x / 32; w++) {
                a += tiles[w][p][r], b += tiles[w][p + 8][r], total += squares[w][r];
            }
            // RMSNorm divides a whole row by one number, so that can wait until after the product.
            float norm = gain ? 1 / sqrtf(total / inputs + eps) : 1;
            int column = first_of(pair0 + p, half);
            finish(row0 + r, pair0 + p, output(a * norm, column), output(b * norm, min(column + half, outputs - 1)));
        }
    }

    INLINE float output(float sum, int column) const {
        if (scale) sum *= scale[column];
        return bias ? sum + bias[column] : sum;
    }
};

struct Store {
    float* out;
    const float* residual;
    int outputs;

    INLINE void operator()(int row, int pair, float a, float b) const {
        Index at = (Index)row * outputs + 2 * pair;
        bool both = 2 * pair + 1 < outputs;
        if (residual) a += residual[at], b += residual[at + both];
        out[at] = a;
        if (both) out[at + 1] = b;
    }
};

struct Gate {
    float* out;
    int mlp;

    INLINE void operator()(int row, int pair, float a, float b) const { out[(Index)row * mlp + pair] = gated(a, b); }
};

KERNEL __launch_bounds__(32 * MOST_WARPS, 1) linear(
    const float* x, const float* gain, float eps, const Weights* weights, const float* scale, const float* bias,
    int rows, int inputs, int outputs, float* out, const float* residual) {
    Linear{x, gain, eps, weights, scale, bias, rows, inputs, outputs}.run(1, Store{out, residual, outputs});
}

KERNEL __launch_bounds__(32 * MOST_WARPS, 1) linear_swiglu(
    const float* x, const float* gain, float eps, const Weights* weights, const float* scale, const float* bias,
    int rows, int inputs, int outputs, float* out) {
    Linear{x, gain, eps, weights, scale, bias, rows, inputs, outputs}.run(outputs / 2, Gate{out, outputs / 2});
}

KERNEL __launch_bounds__(32 * MOST_WARPS, 1) linear_rope(
    const float* x, const float* gain, float eps, const Weights* weights, const float* scale, const float* bias,
    int rows, int inputs, int outputs, float* q, const int* slots, const float* cosines, const float* sines,
    int heads, float2* keys, float2* values, int kv_heads, int half, int capacity) {
    Rope rope = {q, slots, cosines, sines, heads, {keys, values, kv_heads, half, capacity}};
    Linear{x, gain, eps, weights, scale, bias, rows, inputs, outputs}.run(half, rope);
}

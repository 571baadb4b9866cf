// What the kernels share: sums over a warp, the types of weights, and the steps that take a pair of numbers.
// Everything is compiled with --fmad=false, so a sum rounds exactly as it is written.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

typedef long long Index;
constexpr unsigned WARP = 0xffffffff;

INLINE float warp_sum(float value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(WARP, value, distance);
    return value;
}

INLINE float warp_max(float value) {
    for (int distance = 16; distance; distance /= 2) value = fmaxf(value, __shfl_xor_sync(WARP, value, distance));
    return value;
}

INLINE Index thread_index() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// A graph is made for a fixed number of rows, of which only the last *live exist. This many before them are padding.
INLINE int padding(const int* live, int rows) { return live ? rows - min(*live, rows) : 0; }

// Eight neighbouring weights of a row, as stored. `load` goes past the L1 cache, which so keeps the
// activations, and [i] widens one weight to float32 without rounding.

struct Eight_bfloat16 {
    uint4 bits;
    INLINE Eight_bfloat16 load() const { return {__ldcg(&bits)}; }
    INLINE unsigned word(int i) const { return i < 2 ? bits.x : i < 4 ? bits.y : i < 6 ? bits.z : bits.w; }
    INLINE float operator[](int i) const { return __uint_as_float(i % 2 ? word(i) & 0xffff0000 : word(i) << 16); }
};

struct Eight_float16 {
    Eight_bfloat16 same;
    INLINE Eight_float16 load() const { return {same.load()}; }
    INLINE float operator[](int i) const { return half_to_float(same.word(i) >> i % 2 * 16); }
};

struct Eight_float32 {
    float4 low, high;
    INLINE Eight_float32 load() const { return {__ldcg(&low), __ldcg(&high)}; }
    INLINE float operator[](int i) const {
        float4 four = i < 4 ? low : high;
        return i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
    }
};

struct Eight_int8 {
    uint2 bits;
    INLINE Eight_int8 load() const { return {__ldcg(&bits)}; }
    INLINE float operator[](int i) const { return (signed char)((i < 4 ? bits.x : bits.y) >> i % 4 * 8); }
};

typedef WEIGHTS Weights;  // one of the four, named on the compiler's command line

// SwiGLU and RoPE both cut a row into groups of 2 * half numbers, and combine number i of a group's
// first half with number i of its second. This is the column of the first of a pair.
INLINE int first_of(int pair, int half) { return pair / half * 2 * half + pair % half; }

INLINE float gated(float gate, float up) { return gate / (1 + expf(-gate)) * up; }

// One layer's cache holds those pairs. Keys are [kv_heads, half, capacity], so that a warp reads 32 slots
// at once, and values are [kv_heads, capacity, half], so that it reads 32 pairs of one slot at once.
struct Cache {
    float2 *keys, *values;
    int kv_heads, half, capacity;
    INLINE float2& key(int head, int slot, int i) const { return keys[((Index)head * half + i) * capacity + slot]; }
    INLINE float2& value(int head, int slot, int i) const { return values[((Index)head * capacity + slot) * half + i]; }
};

// Takes a pair of the q/k/v projection to where it belongs, rotated unless it is a value's.
struct Rope {
    float* q;
    const int* slots;
    const float *cosines, *sines;
    int heads;
    Cache cache;

    INLINE void operator()(int row, int pair, float a, float b) const {
        int half = cache.half, head = pair / half, i = pair % half;
        float c = cosines[(Index)row * half + i], s = sines[(Index)row * half + i];
        float2 turned = {a * c - b * s, b * c + a * s};
        if (head < heads) {
            float* query = q + ((Index)row * heads + head) * 2 * half;
            query[i] = turned.x;
            query[half + i] = turned.y;
        } else if (head < heads + cache.kv_heads) {
            cache.key(head - heads, slots[row], i) = turned;
        } else {
            cache.value(head - heads - cache.kv_heads, slots[row], i) = float2{a, b};
        }
    }
};

// Attention over the cache and the new rows that a row may see.
//
// A block takes one head of one row. The text that the row sees is cut into chunks of 32 positions,
// dealt to the warps in turn. Each warp keeps a running softmax over its chunks, and the block merges them.
// Chunks are of positions in the text, never of slots, so a row in a tree adds the same numbers in the
// same order as its path would alone. Lengths are read from device memory, so one graph serves them all.

constexpr int WARPS = 8;

// paths[row] = how many of the new rows it sees, then their slots. One thread for each row, once a pass.
KERNEL trace_paths(const bool* visible, const int* slots, int* paths, int rows) {
    Index row = thread_index();
    if (row >= rows) return;
    int* path = paths + row * (rows + 1);
    int seen = 0;
    for (int other = 0; other <= row; other++) {
        if (visible[row * rows + other]) path[++seen] = slots[other];
    }
    path[0] = seen;
}

KERNEL __launch_bounds__(32 * WARPS, 2) attention(
    const float* q, const int* slots, const int* paths, float* out, int rows,
    int heads, float2* keys, float2* values, int kv_heads, int half, int capacity) {
    __shared__ float weights[WARPS][32], peaks[WARPS], totals[WARPS];
    __shared__ int places[WARPS][32];
    const Cache cache = {keys, values, kv_heads, half, capacity};
    int row = blockIdx.x % rows, head = blockIdx.x / rows, kv_head = head / (heads / kv_heads);
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, head_dim = 2 * half;
    Index offset = ((Index)row * heads + head) * head_dim;
    const int* path = paths + (Index)row * (rows + 1);
    int start = slots[0], length = start + path[0];

    float* query = dynamic_shared();  // [head_dim], then each warp's weighted sum of values: [WARPS, head_dim]
    float *mixes = query + head_dim, *mix = mixes + warp * head_dim;
    for (int i = threadIdx.x; i < head_dim; i += blockDim.x) query[i] = q[offset + i] / sqrtf((float)head_dim);
    for (int i = lane; i < head_dim; i += 32) mix[i] = 0;
    __syncthreads();

    float peak = -3e38f, total = 0;
    for (int chunk = 32 * warp; chunk < length; chunk += 32 * WARPS) {
        // A lane scores one position. Beyond the end it takes the last again, and gives it no weight.
        int position = min(chunk + lane, length - 1);
        int slot = position < start ? position : path[1 + position - start];
        float score = 0;
        const float2* key = &cache.key(kv_head, slot, 0);
#pragma unroll 32
        for (int i = 0; i < half; i++, key += capacity) {
            float2 pair = __ldg(key);
            score = fmaf(query[half + i], pair.y, fmaf(query[i], pair.x, score));
        }
        float higher = fmaxf(peak, warp_max(score)), fade = expf(peak - higher);
        float weight = chunk + lane < length ? expf(score - higher) : 0;
        peak = higher, total = total * fade + warp_sum(weight);
        weights[warp][lane] = weight, places[warp][lane] = slot;
        __syncwarp();

        // Now a lane mixes one pair of the values, over all 32 positions.
        for (int i = lane; i < half; i += 32) {
            float2 sum = {mix[i] * fade, mix[half + i] * fade};
#pragma unroll
            for (int j = 0; j < 32; j++) {
                float2 pair = __ldg(&cache.value(kv_head, places[warp][j], i));
                sum = {fmaf(weights[warp][j], pair.x, sum.x), fmaf(weights[warp][j], pair.y, sum.y)};
            }
            mix[i] = sum.x, mix[half + i] = sum.y;
        }
        __syncwarp();
    }
    if (lane == 0) peaks[warp] = peak, totals[warp] = total;
    __syncthreads();

    for (int w = 0; w < WARPS; w++) peak = fmaxf(peak, peaks[w]);
    for (int i = threadIdx.x; i < head_dim; i += blockDim.x) {
        float sum = 0, all = 0;
        for (int w = 0; w < WARPS; w++) {
            float fade = expf(peaks[w] - peak);
            sum = fmaf(mixes[w * head_dim + i], fade, sum), all = fmaf(totals[w], fade, all);
        }
        out[offset + i] = sum / all;
    }
}

// Moves a tree's surviving path into place in every layer. `table` holds the addresses of each layer's
// keys and values, then the source slots. Those ascend, so none is overwritten before its turn.
KERNEL move_slots(const Index* table, int layers, int count, int start, int kv_heads, int half, int capacity) {
    Index at = thread_index();
    int i = at % half, head = at / half % kv_heads, layer = at / half / kv_heads;
    if (layer >= layers) return;
    const Cache cache = {(float2*)table[2 * layer], (float2*)table[2 * layer + 1], kv_heads, half, capacity};
    for (int j = 0; j < count; j++) {
        int source = table[2 * layers + j];
        cache.key(head, start + j, i) = cache.key(head, source, i);
        cache.value(head, start + j, i) = cache.value(head, source, i);
    }
}

// The best few tokens of each row of scores, in one launch. A block takes a row, and searches it once for
// each place: the second best is the best of those that rank under the first. Of equal scores, the lower token wins.

constexpr int NONE = -1;

template <class Score> INLINE bool ahead(const Score* scores, int a, int b) {
    return a != NONE && (b == NONE || scores[a] > scores[b] || (scores[a] == scores[b] && a < b));
}

template <class Score> INLINE int warp_best(const Score* scores, int best) {
    for (int distance = 16; distance; distance /= 2) {
        int other = __shfl_xor_sync(WARP, best, distance);
        if (ahead(scores, other, best)) best = other;
    }
    return best;
}

// found[row][place] = the token and its score. `count` is at most `vocabulary`.
template <class Score> INLINE void top(const Score* scores, float2* found, int vocabulary, int count) {
    __shared__ int winners[32];
    scores += (Index)blockIdx.x * vocabulary;
    int last = NONE, lane = threadIdx.x % 32;
    for (int place = 0; place < count; place++) {
        int best = NONE;
        Score highest = 0, limit = last == NONE ? 0 : scores[last];
#pragma unroll 8
        for (int token = threadIdx.x; token < vocabulary; token += blockDim.x) {
            Score score = scores[token];
            bool left = last == NONE || score < limit || (score == limit && token > last);
            if (left && (best == NONE || score > highest)) best = token, highest = score;
        }
        best = warp_best(scores, best);
        if (lane == 0) winners[threadIdx.x / 32] = best;
        __syncthreads();
        best = warp_best(scores, lane < blockDim.x / 32 ? winners[lane] : NONE);
        __syncthreads();
        if (best != NONE) last = best;  // only NaNs leave a place empty, and it then repeats the one before
        if (threadIdx.x == 0) found[blockIdx.x * count + place] = {(float)last, (float)scores[last]};
    }
}

KERNEL top_float32(const float* scores, float2* found, int vocabulary, int count) {
    top(scores, found, vocabulary, count);
}

KERNEL top_float64(const double* scores, float2* found, int vocabulary, int count) {
    top(scores, found, vocabulary, count);
}

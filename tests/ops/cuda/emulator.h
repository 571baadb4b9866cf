// CUDA's model on one CPU thread, in place of hardware.cu. Blocks run one after another, and a block's threads
// are coroutines that take turns at barriers, shuffles and matrix instructions.
//
// A warp runs as far as it can before the next one starts. Blocks alternate the order of their warps and lanes,
// and launches that of their blocks. So a missing barrier shows as a wrong result, and one that not all threads
// reach, as an error.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx, blockDim;

inline int min(int a, int b) { return a < b ? a : b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }

inline void __threadfence() {}
inline unsigned atomicInc(unsigned* n, unsigned last) { return std::exchange(*n, *n < last ? *n + 1 : 0); }
inline int __float2int_rn(float value) { return lrintf(value); }

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

// What the threads have done since the launch began: a measure of work that needs no clock.
extern "C" { long long multiply_adds, shuffles; }
#define fmaf(a, b, c) (multiply_adds++, __builtin_fmaf(a, b, c))

inline float half_to_float(unsigned short bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 0 ? ldexpf(fraction, -24) : ldexpf(1024 + fraction, exponent - 25);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

namespace emulator {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
constexpr int MOST_THREADS = 1024, STACK_BYTES = 32 << 10, SHARED_FLOATS = 12 << 10;

static struct Thread { jmp_buf resume; State state; int exchanges; bool started; } threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static jmp_buf scheduler;
alignas(16) static float shared[SHARED_FLOATS + 1];
static void (*body)(void**);
static void** arguments;

// ucontext makes a system call for each switch, so it only starts a thread, which then serves every block.
__attribute__((noinline)) static void wait(State state) {
    Thread& self = threads[threadIdx.x];
    self.state = state;
    if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

static void serve() {
    while (true) body(arguments), wait(DONE);
}

__attribute__((noinline)) static void resume(int thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (threads[thread].started) _longjmp(threads[thread].resume, 1);
    threads[thread].started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Runs a warp to the block's next barrier or to its end. READY means that its lanes parted ways.
static State run_warp(int warp, bool backwards) {
    Thread* lanes = threads + 32 * warp;
    do {
        for (int i = 0; i < 32; i++) resume(32 * warp + (backwards ? 31 - i : i));
        for (int i = 1; i < 32; i++) if (lanes[i].state != lanes[0].state) return READY;
    } while (lanes[0].state == AT_WARP_BARRIER);
    return lanes[0].state;
}

static const char* run_block(int shared_floats) {
    int warps = blockDim.x / 32;
    bool backwards = blockIdx.x % 2;
    for (int i = 0; i <= shared_floats; i++) shared[i] = NAN;
    for (unsigned i = 0; i < blockDim.x; i++) threads[i].exchanges = 0;
    for (State state = READY; state != DONE;) {
        for (int i = 0; i < warps; i++) {
            State reached = run_warp(backwards ? warps - 1 - i : i, backwards);
            if (reached == READY || (i && reached != state)) return "not all threads reached a barrier";
            state = reached;
        }
    }
    return isnan(shared[shared_floats]) ? nullptr : "a write beyond the dynamic shared memory";
}

template <class... T> void call(void (*kernel)(T...), void** values) {
    [&]<size_t... I>(std::index_sequence<I...>) { kernel(*(T*)values[I]...); }(std::index_sequence_for<T...>());
}

// Every lane offers six numbers, and gets to see all 32 offers. Two tables in turn save a second barrier.
typedef float Offers[32][6];
inline const Offers& exchange(const float (&mine)[6]) {
    static Offers tables[2];
    Offers& table = tables[threads[threadIdx.x].exchanges++ % 2];
    memcpy(table[threadIdx.x % 32], mine, sizeof mine);
    wait(AT_WARP_BARRIER);
    return table;
}

}  // namespace emulator

// Returns what went wrong, or null.
extern "C" const char* emulate(void (*body)(void**), int blocks, int threads, int shared_bytes, void** arguments) {
    emulator::body = body, emulator::arguments = arguments, blockDim.x = threads, multiply_adds = shuffles = 0;
    static bool backwards;
    backwards = !backwards;
    for (int i = 0; i < blocks; i++) {
        blockIdx.x = backwards ? blocks - 1 - i : i;
        if (const char* error = emulator::run_block(shared_bytes / 4)) {
            for (auto& thread : emulator::threads) thread.started = false;
            return error;
        }
    }
    return nullptr;
}

inline void __syncthreads() { emulator::wait(emulator::AT_BLOCK_BARRIER); }
inline void __syncwarp() { emulator::wait(emulator::AT_WARP_BARRIER); }
template <class T> T __shfl_xor_sync(unsigned, T value, int bits) {
    shuffles++;
    return __builtin_bit_cast(T, emulator::exchange({__builtin_bit_cast(float, value)})[threadIdx.x % 32 ^ bits][0]);
}
inline float* dynamic_shared() { return emulator::shared; }

// PTX's mma.m16n8k8 for tf32, with the layout that hardware.cu describes.
inline void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & 0xffffe000); };
    auto& lanes = emulator::exchange({cut(a[0]), cut(a[1]), cut(a[2]), cut(a[3]), cut(b[0]), cut(b[1])});
    for (int i = 0; i < 4; i++) {
        int row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        double sum = c[i];
        for (int k = 0; k < 8; k++) {
            sum += lanes[row % 8 * 4 + k % 4][row / 8 + k / 4 * 2] * lanes[column * 4 + k % 4][4 + k / 4];
        }
        c[i] = sum;
    }
}

// Runs the same work in every block, so that a block with a different result identifies its multiprocessor.
// reference/cores.py computes the exact units' digests.

// In the order of the Unit type in model/cases.py.
enum Unit { INTEGER, SINGLE, DOUBLE, SPECIAL, SHARED, TENSOR, TENSOR_DENSE };

constexpr int THREADS = 256, STEPS = 512, SHARED_WORDS = 8192;

// Either sign, and a magnitude from 0.5 up to 2.
__device__ inline float single_from(u64 random) {
  return __uint_as_float((u32)random & 0x80FFFFFF | 0x3F000000);
}
__device__ inline double double_from(u64 random) {
  return __longlong_as_double(random & 0x801FFFFFFFFFFFFFull | 0x3FE0000000000000ull);
}

__device__ inline u32 two_small_halves(u64 bytes) {
  return half_bits((int)(bytes & 0xFF) - 128) | (u32)half_bits((int)(bytes >> 8 & 0xFF) - 128) << 16;
}
__device__ inline u32 two_dense_halves(u64 random) { return (u32)random & 0x87FF87FF | 0x38003800; }

__device__ inline u64 tensor_product(u32 upper, u32 lower, u32 right, bool whole) {
  float out[4] = {};
#if __CUDA_ARCH__ >= 750
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+f"(out[0]), "+f"(out[1]), "+f"(out[2]), "+f"(out[3])
               : "r"(upper), "r"(lower), "r"(right));
#endif
  u64 folded = 0;
  for (int i = 0; i < 4; ++i)
    folded += whole ? (u64)(i64)out[i] << 15 * i : (u64)__float_as_uint(out[i]) << 10 * i;
  return folded;
}

__device__ inline u64 special_functions(float x) {
  const float results[] = {__sinf(x),         __cosf(x),        __expf(x),
                           __log2f(fabsf(x)), rsqrtf(fabsf(x)), __fdividef(1, x)};
  u64 folded = 0;
  for (float result : results) folded = folded * GOLDEN + __float_as_uint(result);
  return folded;
}

// Computes the digest `repeats` times. If the results differ, it keeps the first one that differs.
extern "C" __global__ void __launch_bounds__(THREADS)
    exercise(i64 unit, u64 seed, i64 repeats, u64* multiprocessors, u64* digests) {
  __shared__ volatile u32 shared[SHARED_WORDS];
  u64 first = 0, kept = 0;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    // Stops the compiler from computing the digest once for all repeats.
    asm volatile("" : "+l"(seed));
    u64 digest = 0;
    for (int step = 0; step < STEPS; ++step) {
      const u64 random = mix(seed, step * THREADS + threadIdx.x), other = random << 23 | random >> 41;
      u64 result;
      if (unit == INTEGER) {
        result = random * other + random / (other >> 40 | 1) + __popcll(random);
      } else if (unit == SINGLE) {
        result = __float_as_uint(
            __fadd_rn(__fmul_rn(single_from(random), single_from(random >> 32)), single_from(other)));
      } else if (unit == DOUBLE) {
        result = __double_as_longlong(
            __dadd_rn(__dmul_rn(double_from(random), double_from(other)), double_from(random ^ other)));
      } else if (unit == SPECIAL) {
        result = special_functions(single_from(random));
      } else if (unit == SHARED) {
        const int row = step * THREADS % SHARED_WORDS;
        shared[row + threadIdx.x] = (u32)random;
        __syncthreads();
        result = shared[row + (threadIdx.x + 33) % THREADS];
      } else if (unit == TENSOR) {
        result = tensor_product(two_small_halves(random), two_small_halves(random >> 16),
                                two_small_halves(random >> 32), true);
      } else {
        result = tensor_product(two_dense_halves(random), two_dense_halves(random >> 32),
                                two_dense_halves(other), false);
      }
      digest += result * (2 * step + 1);
    }
    if (repeat == 0) first = kept = digest;
    if (kept == first) kept = digest;
  }
  u32 multiprocessor;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
  if (threadIdx.x == 0) multiprocessors[blockIdx.x] = multiprocessor;
  digests[first_index()] = kept;
}

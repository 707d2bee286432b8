// CUDA's built-ins, for compiling kernels as host C++. `simulator.cpp` runs their threads.
// Kernels see no standard header, as under NVRTC.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Index { unsigned x, y; };
extern Index threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
const unsigned long long* gather_from_warp(unsigned long long value);  // waits for, and gives, every lane's
void mma_tf32(float* c, const unsigned* a, const unsigned* b);
void mma_bf16(float* c, const unsigned* a, const unsigned* b);
unsigned to_tf32(float x);
unsigned to_bf16_pair(float low, float high);
unsigned __ballot_sync(unsigned mask, bool vote);

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
  unsigned long long word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  word = gather_from_warp(word)[(threadIdx.y * blockDim.x + threadIdx.x) % 32 ^ distance];
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline void atomicMin(int* at, int value) { *at = value < *at ? value : *at; }
inline void atomicMax(int* at, int value) { *at = value > *at ? value : *at; }

#define UNARY(name) \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf) UNARY(floor) UNARY(rint)
extern "C" float powf(float, float), fmodf(float, float);
inline float pow(float a, float b) { return powf(a, b); }

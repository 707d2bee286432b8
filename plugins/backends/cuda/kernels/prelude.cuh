// What every kernel starts with: scalar maths with NumPy's meanings, wide accesses, and folds over threads.
// No header is included, so compiling needs NVRTC alone.

typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef float float32;

#define KERNEL extern "C" __global__ __launch_bounds__(MOST_THREADS) void
#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

constexpr int WARP = 32;
constexpr uint32 WHOLE_WARP = 0xFFFFFFFF;

DEVICE float infinity() { return __uint_as_float(0x7F800000); }

// The top half of a float, rounded to the nearest, and to even in a tie.
struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  DEVICE explicit bfloat16(float x) {
    uint32 word = __float_as_uint(x);
    bits = x != x ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
  }
  DEVICE explicit operator float() const { return __uint_as_float(uint32(bits) << 16); }
};

// Neighbouring elements, read or written as one access.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
  T at[COUNT];
};

template <class T> DEVICE T add(T a, T b) { return a + b; }
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> DEVICE T invert(T x) { return ~x; }
DEVICE bool invert(bool x) { return !x; }

template <class T> DEVICE T shift_right(T a, T b) {
  return b >= 0 && b < T(8 * sizeof(T)) ? a >> b : a < 0 ? T(-1) : T(0);
}

// C rounds a quotient towards zero; Python, downwards.
template <class T> DEVICE T with_sign_of(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; }
template <class T> DEVICE T modulo(T a, T b) { return b == 0 ? 0 : with_sign_of<T>(a % b, b); }
DEVICE float modulo(float a, float b) { return with_sign_of(fmodf(a, b), b); }
template <class T> DEVICE T floor_divide(T a, T b) { return b == 0 ? 0 : a / b - (modulo(a, b) != a % b); }
DEVICE float floor_divide(float a, float b) {
  float rest = fmodf(a, b);
  return b == 0 ? a / b : rintf((a - rest) / b) - (with_sign_of(rest, b) != rest);
}

// An array of positions, of whichever integer type it has.
struct Integers {
  const void* data;
  int64 itemsize;
  DEVICE int64 operator[](int64 index) const {
    return itemsize == 8 ? ((const int64*)data)[index] : ((const int32*)data)[index];
  }
};

// Each fold gives every thread the same bits, on every run. All of a block's threads must call it.

// Over each aligned group of `lanes` threads in a warp.
template <class T, T COMBINE(T, T)> DEVICE T fold_lanes(T value, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2)
    value = COMBINE(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}

// Over the values of `count` threads, `step` apart from `first`.
template <class T, T COMBINE(T, T)> DEVICE T fold_threads(T value, int first, int step, int count) {
  __shared__ T values[MOST_THREADS];
  values[threadIdx.y * blockDim.x + threadIdx.x] = value;
  __syncthreads();
  value = values[first];
  for (int i = 1; i < count; ++i) value = COMBINE(value, values[first + i * step]);
  __syncthreads();
  return value;
}

// Over threadIdx.x. The block is a power of two wide.
template <class T, T COMBINE(T, T)> DEVICE T fold_across(T value) {
  if (blockDim.x <= WARP) return fold_lanes<T, COMBINE>(value, blockDim.x);
  value = fold_lanes<T, COMBINE>(value, WARP);
  return fold_threads<T, COMBINE>(value, threadIdx.y * blockDim.x, WARP, blockDim.x / WARP);
}

// Over threadIdx.y.
template <class T, T COMBINE(T, T)> DEVICE T fold_down(T value) {
  return fold_threads<T, COMBINE>(value, threadIdx.x, blockDim.x, blockDim.y);
}

// A warp's product of [16, 16] by [16, 8] on the tensor cores, summed in float32, at each `PRECISION`.
//
// Lane `4 * group + member` holds rows `group` and `group + 8` of the left matrix and of the result,
// and column `group` of the right one. Of the result it holds columns `2 * member` and the next. Of the
// 16 terms of each sum it holds four; which four does not matter, as long as both sides agree.

#ifdef __CUDA_ARCH__  // the only instructions that a simulator must supply for itself
DEVICE uint32 to_tf32(float x) {
  uint32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

DEVICE uint32 to_bf16_pair(float low, float high) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

#define MMA(form)                                                                              \
  asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
DEVICE void mma_tf32(float* c, const uint32* a, const uint32* b) { MMA("m16n8k8.row.col.f32.tf32.tf32.f32"); }
DEVICE void mma_bf16(float* c, const uint32* a, const uint32* b) { MMA("m16n8k16.row.col.f32.bf16.bf16.f32"); }
#endif

enum Precision { fp32, tf32, bf16 };
typedef Pack<float, 4> Four;

// A float as a TF32 number, and as another what that leaves out.
DEVICE void split(float x, uint32& most, uint32& rest) {
  most = to_tf32(x), rest = to_tf32(x - __uint_as_float(most));
}

// `c[0, 1]` belong to the row `upper`, and `c[2, 3]` to the row `lower`.
template <Precision PRECISION>
DEVICE void multiply_add(float* c, const Four& upper, const Four& lower, const Four& right) {
  const float *u = upper.at, *l = lower.at, *r = right.at;
  if (PRECISION == bf16) {
    uint32 a[] = {to_bf16_pair(u[0], u[1]), to_bf16_pair(l[0], l[1]), to_bf16_pair(u[2], u[3]), to_bf16_pair(l[2], l[3])};
    uint32 b[] = {to_bf16_pair(r[0], r[1]), to_bf16_pair(r[2], r[3])};
    return mma_bf16(c, a, b);
  }
  UNROLLED for (int half = 0; half < 4; half += 2) {
    uint32 a[4], a_rest[4], b[2], b_rest[2];
    UNROLLED for (int i = 0; i < 2; ++i) {
      split(u[half + i], a[2 * i], a_rest[2 * i]);
      split(l[half + i], a[2 * i + 1], a_rest[2 * i + 1]);
      split(r[half + i], b[i], b_rest[i]);
    }
    if (PRECISION == fp32) mma_tf32(c, a_rest, b), mma_tf32(c, a, b_rest);  // three products keep 21 bits
    mma_tf32(c, a, b);
  }
}

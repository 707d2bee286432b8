// Rows by position. `Word` is the unit that they are copied in. The unit of `add_rows` is a float.

struct Arguments {
  Word* table;
  Word* values;
  Integers positions;
  int64 count, width, table_rows;
  int64* error;  // a flag, then the bad position and the size that it missed
  int32* uses;   // for each row of the table, the first and the last place that names it
};

// A position, or -1 after reporting that it is out of range.
DEVICE int64 row_at(const Arguments& a, int64 place) {
  int64 row = a.positions[place];
  if (0 <= row && row < a.table_rows) return row;
  a.error[0] = 1, a.error[1] = row, a.error[2] = a.table_rows;
  return -1;
}

DEVICE int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// values = table[positions], a thread to a word.
DEVICE void take_rows(const Arguments& a) {
  int64 at = thread_number();
  if (at >= a.count * a.width) return;
  int64 row = row_at(a, at / a.width);
  a.values[at] = row < 0 ? Word() : a.table[row * a.width + at % a.width];
}

// table[positions] = values, a block to a position. It gives way if a later one names the same row.
DEVICE void put_rows(const Arguments& a) {
  int64 place = blockIdx.x, row = row_at(a, place);
  int32 repeated = 0;
  for (int64 later = place + 1 + threadIdx.x; later < a.count; later += blockDim.x)
    repeated |= a.positions[later] == row;
  if (fold_across<int32, maximum>(repeated) || row < 0) return;
  for (int64 at = threadIdx.x; at < a.width; at += blockDim.x)
    a.table[row * a.width + at] = a.values[place * a.width + at];
}

// table[positions] += values, in three kernels. No float is added atomically: each row has one owner,
// the first place that names it, which adds the others in a fixed order. So runs give the same bits.

DEVICE void clear_uses(const Arguments& a) {
  int64 place = thread_number(), row = place < a.count ? row_at(a, place) : -1;
  if (row >= 0) a.uses[2 * row] = a.count, a.uses[2 * row + 1] = 0;
}

DEVICE void find_uses(const Arguments& a) {
  int64 place = thread_number(), row = place < a.count ? row_at(a, place) : -1;
  if (row >= 0) atomicMin(a.uses + 2 * row, int32(place)), atomicMax(a.uses + 2 * row + 1, int32(place));
}

// A block to a position and a stretch of columns. Its warps share out the places, 32 at a time.
DEVICE void add_rows(const Arguments& a) {
  int64 place = blockIdx.x, row = row_at(a, place);
  if (row < 0 || a.uses[2 * row] != place) return;
  int64 last = a.uses[2 * row + 1], stretch = WARP * COLUMNS_A_LANE;
  float *table = (float*)a.table + row * a.width, *values = (float*)a.values;
  for (int64 start = blockIdx.y * stretch; start < a.width; start += gridDim.y * stretch) {
    float sums[COLUMNS_A_LANE] = {};
    int64 column = start + threadIdx.x;
    for (int64 base = place + threadIdx.y * WARP; base <= last; base += blockDim.y * WARP) {
      bool names_row = base + threadIdx.x <= last && a.positions[base + threadIdx.x] == row;
      for (uint32 lanes = __ballot_sync(WHOLE_WARP, names_row); lanes; lanes &= lanes - 1) {
        const float* value = values + (base + __ffs(lanes) - 1) * a.width + column;
        UNROLLED for (int i = 0; i < COLUMNS_A_LANE; ++i)
          if (column + i * WARP < a.width) sums[i] += value[i * WARP];
      }
    }
    UNROLLED for (int i = 0; i < COLUMNS_A_LANE; ++i) {
      float sum = fold_down<float, add>(sums[i]);
      if (threadIdx.y == 0 && column + i * WARP < a.width) table[column + i * WARP] += sum;
    }
  }
}

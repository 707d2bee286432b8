// Attention on the tensor cores. A warp owns a tile of 16 queries (or, for their gradients, of 16 keys) and
// walks over only those tiles of the other kind that it meets. Scores live in registers, a tile at a time.
// Nothing is added atomically, so runs give the same bits.
//
// Constants: PRECISION, WIDTH, VALUE_WIDTH; ALIGNED if rows can be read four floats at a time;
// DROPOUT, RANDOM_BITS, STREAM_SPACING.

// [batch, positions, heads, width]
struct Heads {
  float* data;
  int64 batch_stride, position_stride, head_stride;
};

// One end of each query's range of keys.
struct Bound {
  Integers values;
  int64 batch_stride, query_stride;
};

struct Arguments {
  int64 batch, heads, queries, keys;
  int64 scale, keep_scale, drop_below;  // the two scales are the bits of floats
  Integers random_key, first_row;
  Bound start, stop;
  float* log_total;  // [batch, heads, queries]
  float* expected;   // alike: each query's sum of grad * out, from `query_gradients` to `key_gradients`
  Heads q, k, v, out, grad, dq, dk, dv;
};

DEVICE int group() { return threadIdx.x / 4; }
DEVICE int member() { return threadIdx.x % 4; }

// A lane's share of a [16, 16] tile is `[side].at[i]`: two rows by four columns.
typedef Four Tile[2];
DEVICE int row_of(int side) { return group() + 8 * side; }
DEVICE int column_of(int i) { return 2 * member() + i % 2 + i / 2 * 8; }
#define FOR_SIDES UNROLLED for (int side = 0; side < 2; ++side)
#define FOR_COLUMNS UNROLLED for (int i = 0; i < 4; ++i)

// Up to 16 rows of one head. Past the end they repeat the last, whose weight is then zero.
template <int COLUMNS> struct Rows {
  float* data;
  int64 stride;
  int count;

  DEVICE Four read(int row, int column) const {
    const float* from = data + minimum(row, count - 1) * stride + column;
    if (ALIGNED) return column < COLUMNS ? *(const Four*)from : Four();
    Four four;
    FOR_COLUMNS four.at[i] = column + i < COLUMNS ? from[i] : 0;
    return four;
  }

  DEVICE void write(int row, int column, const Four& four) const {
    if (row >= count || column >= COLUMNS) return;
    float* to = data + row * stride + column;
    if (ALIGNED) *(Four*)to = four;
    else FOR_COLUMNS if (column + i < COLUMNS) to[i] = four.at[i];
  }
};

// The warp's own rows, in registers.
template <int COLUMNS> struct Held {
  static constexpr int STEPS = (COLUMNS + TILE - 1) / TILE;
  Four parts[STEPS][2];

  DEVICE Held(const Rows<COLUMNS>& rows) {
    UNROLLED for (int step = 0; step < STEPS; ++step)
      FOR_SIDES parts[step][side] = rows.read(row_of(side), step * TILE + 4 * member());
  }

  // The dot product of each of these rows with each of the `others`.
  DEVICE void dot(const Rows<COLUMNS>& others, Tile& tile) const {
    float sums[2][4] = {};
    UNROLLED for (int step = 0; step < STEPS; ++step)
      FOR_SIDES multiply_add<PRECISION>(
          sums[side], parts[step][0], parts[step][1], others.read(row_of(side), step * TILE + 4 * member()));
    FOR_SIDES FOR_COLUMNS tile[side].at[i] = sums[i / 2][2 * side + i % 2];
  }
};

// Weighted sums of rows. Of each 32 columns, product `i` makes every fourth, so lanes read four in a row.
template <int COLUMNS> struct Mixture {
  static constexpr int STEPS = (COLUMNS + 31) / 32;
  float sums[STEPS][4][4] = {};

  DEVICE void mix_in(const Tile& weights, const Rows<COLUMNS>& rows) {
    UNROLLED for (int step = 0; step < STEPS; ++step) {
      Four r[4];
      FOR_COLUMNS r[i] = rows.read(column_of(i), step * 32 + 4 * group());
      FOR_COLUMNS multiply_add<PRECISION>(
          sums[step][i], weights[0], weights[1], {r[0].at[i], r[1].at[i], r[2].at[i], r[3].at[i]});
    }
  }

  template <class Change> DEVICE void change(int side, Change changed) {
    UNROLLED for (int step = 0; step < STEPS; ++step)
      FOR_COLUMNS UNROLLED for (int j = 2 * side; j < 2 * side + 2; ++j) sums[step][i][j] = changed(sums[step][i][j]);
  }

  DEVICE void write(const Rows<COLUMNS>& rows) const {
    UNROLLED for (int step = 0; step < STEPS; ++step)
      UNROLLED for (int j = 0; j < 4; ++j) {
        Four four;
        FOR_COLUMNS four.at[i] = sums[step][i][j];
        rows.write(row_of(j / 2), step * 32 + 4 * column_of(j % 2), four);
      }
  }
};

struct Span {
  int start, stop;
  DEVICE bool sees(int key) const { return start <= key && key < stop; }
  DEVICE Span joined(Span other) const {
    if (start >= stop) return other;
    return other.start >= other.stop ? *this : Span{minimum(start, other.start), maximum(stop, other.stop)};
  }
  // The least span that holds those of all the lanes.
  DEVICE Span over_warp() const {
    Span all = start < stop ? *this : Span{0x7FFFFFFF, 0};
    all = {fold_lanes<int, minimum>(all.start, WARP), fold_lanes<int, maximum>(all.stop, WARP)};
    return all.stop ? all : Span{0, 0};
  }
};

// What one warp does: the tile from `position`, of one head of one sequence.
struct Job {
  const Arguments& a;
  int64 batch, head;
  int position;
  uint32 first_word = 0, second_word = 0, first_row = 0;

  DEVICE Job(const Arguments& a, int64 number, int64 positions) : a(a) {
    int64 tiles = (positions + TILE - 1) / TILE;
    batch = number / tiles / a.heads, head = number / tiles % a.heads, position = number % tiles * TILE;
    if (DROPOUT) {  // as `key_words` in ops/random.py
      uint32 low = a.random_key[0], high = a.random_key[0] >> 32;
      first_row = a.first_row[0] + batch * a.queries;
      first_word = scramble(low, high, high), second_word = scramble(high, first_word, low);
    }
  }

  template <int COLUMNS> DEVICE Rows<COLUMNS> rows(const Heads& x, int from, int end) const {
    return {x.data + batch * x.batch_stride + from * x.position_stride + head * x.head_stride, x.position_stride, end - from};
  }

  DEVICE int bound(const Bound& b, int query) const {
    return minimum(maximum(b.values[batch * b.batch_stride + query * b.query_stride], 0LL), a.keys);
  }

  DEVICE Span span(int query) const {
    return query < a.queries ? Span{bound(a.start, query), bound(a.stop, query)} : Span{0, 0};
  }

  // Where a query is in `log_total`.
  DEVICE int64 place(int query) const { return (batch * a.heads + head) * a.queries + minimum<int>(query, a.queries - 1); }

  // As `Attention.drop` in ops/attention.py.
  DEVICE float dropped(float weight, int query, Span span, int key) const {
    if (!DROPOUT) return weight;
    uint32 stream = ((first_row + query) * uint32(a.heads) + uint32(head)) * uint32(STREAM_SPACING);
    uint32 bits = scramble(stream + (key - span.start), first_word, second_word) >> (32 - RANDOM_BITS);
    return bits < a.drop_below ? 0 : weight * __uint_as_float(a.keep_scale);
  }

  // From a score and the gradient of its kept weight, to that weight and the gradient of the score.
  DEVICE void differentiate(float& score, float& slope, int query, Span span, int key, float log_total, float expected) const {
    float scale = __uint_as_float(a.scale), weight = span.sees(key) ? expf(score * scale - log_total) : 0;
    score = dropped(weight, query, span, key);
    slope = (score * slope - weight * expected) * scale;
  }
};

DEVICE int64 warp_number() { return int64(blockIdx.x) * blockDim.y + threadIdx.y; }

// Softmax is taken on the way: when a greater score turns up, what has been summed so far is scaled down.
// With SHARED_KEYS, for decoding, a block's warps all have the same queries and take turns at the keys.
template <bool SHARED_KEYS> DEVICE void forward(const Arguments& a) {
  Job job(a, SHARED_KEYS ? blockIdx.x : warp_number(), a.queries);
  if (job.batch >= a.batch) return;
  Span spans[] = {job.span(job.position + row_of(0)), job.span(job.position + row_of(1))};
  Span keys = spans[0].joined(spans[1]).over_warp();
  Held<WIDTH> q(job.rows<WIDTH>(a.q, job.position, a.queries));
  Mixture<VALUE_WIDTH> out;
  float peak[] = {-infinity(), -infinity()}, total[] = {0, 0};
  auto finite = [](float peak) { return peak == -infinity() ? 0 : peak; };
  auto raise_peak = [&](int side, float higher) {
    float shrink = expf(peak[side] - finite(higher));
    peak[side] = higher, total[side] *= shrink;
    out.change(side, [=](float sum) { return sum * shrink; });
  };

  int turn = SHARED_KEYS ? threadIdx.y : 0, turns = SHARED_KEYS ? blockDim.y : 1;
  for (int key = keys.start + turn * TILE; key < keys.stop; key += turns * TILE) {
    Tile tile;
    q.dot(job.rows<WIDTH>(a.k, key, keys.stop), tile);
    FOR_SIDES {
      float *scores = tile[side].at, highest = peak[side];
      FOR_COLUMNS {
        scores[i] = spans[side].sees(key + column_of(i)) ? scores[i] * __uint_as_float(a.scale) : -infinity();
        highest = maximum(highest, scores[i]);
      }
      raise_peak(side, fold_lanes<float, maximum>(highest, 4));
      FOR_COLUMNS {
        float weight = expf(scores[i] - finite(peak[side]));
        total[side] += weight;
        scores[i] = job.dropped(weight, job.position + row_of(side), spans[side], key + column_of(i));
      }
    }
    out.mix_in(tile, job.rows<VALUE_WIDTH>(a.v, key, keys.stop));
  }

  FOR_SIDES {
    if (SHARED_KEYS) {
      raise_peak(side, fold_down<float, maximum>(peak[side]));
      total[side] = fold_down<float, add>(total[side]);
      out.change(side, [](float sum) { return fold_down<float, add>(sum); });
    }
    float sum = fold_lanes<float, add>(total[side], 4), share = sum == 0 ? 1 : 1 / sum;
    out.change(side, [=](float mixed) { return mixed * share; });
    int query = job.position + row_of(side);
    if (turn == 0 && member() == 0 && query < a.queries)
      a.log_total[job.place(query)] = sum == 0 ? 0 : peak[side] + logf(sum);
  }
  if (turn == 0) out.write(job.rows<VALUE_WIDTH>(a.out, job.position, a.queries));
}

DEVICE void query_gradients(const Arguments& a) {
  Job job(a, warp_number(), a.queries);
  if (job.batch >= a.batch) return;
  Span spans[] = {job.span(job.position + row_of(0)), job.span(job.position + row_of(1))};
  Span keys = spans[0].joined(spans[1]).over_warp();
  Held<WIDTH> q(job.rows<WIDTH>(a.q, job.position, a.queries));
  Held<VALUE_WIDTH> grad(job.rows<VALUE_WIDTH>(a.grad, job.position, a.queries));
  Held<VALUE_WIDTH> out(job.rows<VALUE_WIDTH>(a.out, job.position, a.queries));
  float log_total[2], expected[2] = {};
  FOR_SIDES {
    int query = job.position + row_of(side);
    UNROLLED for (int step = 0; step < grad.STEPS; ++step)
      FOR_COLUMNS expected[side] += grad.parts[step][side].at[i] * out.parts[step][side].at[i];
    expected[side] = fold_lanes<float, add>(expected[side], 4), log_total[side] = a.log_total[job.place(query)];
    if (member() == 0 && query < a.queries) a.expected[job.place(query)] = expected[side];
  }

  Mixture<WIDTH> dq;
  for (int key = keys.start; key < keys.stop; key += TILE) {
    Rows<WIDTH> k = job.rows<WIDTH>(a.k, key, keys.stop);
    Tile scores, slopes;
    q.dot(k, scores);
    grad.dot(job.rows<VALUE_WIDTH>(a.v, key, keys.stop), slopes);
    FOR_SIDES FOR_COLUMNS job.differentiate(
        scores[side].at[i], slopes[side].at[i],
        job.position + row_of(side), spans[side], key + column_of(i), log_total[side], expected[side]);
    dq.mix_in(slopes, k);
  }
  dq.write(job.rows<WIDTH>(a.dq, job.position, a.queries));
}

// The same tiles turned over: rows are keys, and columns are queries.
DEVICE void key_gradients(const Arguments& a) {
  Job job(a, warp_number(), a.keys);
  if (job.batch >= a.batch) return;
  Span queries = {0, 0};
  for (int query = threadIdx.x; query < a.queries; query += WARP) {
    Span span = job.span(query);
    if (span.start < job.position + TILE && job.position < span.stop) queries = queries.joined({query, query + 1});
  }
  queries = queries.over_warp();
  Held<WIDTH> k(job.rows<WIDTH>(a.k, job.position, a.keys));
  Held<VALUE_WIDTH> v(job.rows<VALUE_WIDTH>(a.v, job.position, a.keys));

  Mixture<WIDTH> dk;
  Mixture<VALUE_WIDTH> dv;
  for (int first = queries.start; first < queries.stop; first += TILE) {
    Rows<WIDTH> q = job.rows<WIDTH>(a.q, first, a.queries);
    Rows<VALUE_WIDTH> grad = job.rows<VALUE_WIDTH>(a.grad, first, a.queries);
    Tile scores, slopes;
    k.dot(q, scores);
    v.dot(grad, slopes);
    FOR_COLUMNS {
      int query = first + column_of(i);
      Span span = job.span(query);
      float log_total = a.log_total[job.place(query)], expected = a.expected[job.place(query)];
      FOR_SIDES {
        int key = job.position + row_of(side);
        job.differentiate(scores[side].at[i], slopes[side].at[i], query, span, key, log_total, expected);
      }
    }
    dv.mix_in(scores, grad);
    dk.mix_in(slopes, q);
  }
  dk.write(job.rows<WIDTH>(a.dk, job.position, a.keys));
  dv.write(job.rows<VALUE_WIDTH>(a.dv, job.position, a.keys));
}

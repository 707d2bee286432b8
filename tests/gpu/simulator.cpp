// Runs a kernel's threads as coroutines on one core, a block at a time.
//
// Each warp goes as far as it can before the next starts, and the order turns round from block to block,
// so a missing barrier gives wrong numbers. A barrier that some thread never reaches fails the launch.

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "simulator.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int LANES = 32, MOST_THREADS = 256, STACK_BYTES = 1 << 18;
enum State { ready, at_warp, at_block, done };

struct Thread {
  jmp_buf resume;  // after its first start, these switch far faster than contexts do
  ucontext_t context;
  State state;
  bool started;
  int meetings;
} threads[MOST_THREADS];

struct Operands { unsigned a[4], b[2]; };

// Two of each, used in turn: a lane may come to the next meeting before the others have read this one.
unsigned long long words[MOST_THREADS / LANES][2][LANES];
Operands operands[MOST_THREADS / LANES][2][LANES];

jmp_buf scheduler;
int current;
void (*kernel)(const void*);
const void* arguments;

void pause(State state) {
  threads[current].state = state;
  if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) kernel(arguments), pause(done);
}

void run(int number) {
  Thread& thread = threads[current = number];
  threadIdx = {number % blockDim.x, number / blockDim.x};
  if (_setjmp(scheduler)) return;
  if (thread.started) _longjmp(thread.resume, 1);
  getcontext(&thread.context);
  if (!thread.context.uc_stack.ss_size) thread.context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&thread.context, live, 0);
  thread.started = true;
  setcontext(&thread.context);
}

// Lets threads go on if they all wait in the same way.
bool release(int first, int count, State waiting) {
  for (int i = first; i < first + count; ++i)
    if (threads[i].state != waiting) return false;
  for (int i = first; i < first + count; ++i) threads[i].state = ready;
  return true;
}

bool run_block(int count, int reversal) {
  for (int i = 0; i < count; ++i) threads[i].state = ready, threads[i].meetings = 0;
  do
    for (int turn = 0; turn < count; turn += LANES) {
      int first = reversal ? count - LANES - turn : turn;
      do
        for (int lane = 0; lane < LANES; ++lane) run(first + (reversal ? LANES - 1 - lane : lane));
      while (release(first, LANES, at_warp));
    }
  while (release(0, count, at_block));
  return release(0, count, done);
}

template <class T> const T* meet(T (&table)[MOST_THREADS / LANES][2][LANES], T value) {
  T* lanes = table[current / LANES][threads[current].meetings++ % 2];
  lanes[current % LANES] = value;
  pause(at_warp);
  return lanes;
}

// The fragments of `mma`, as the PTX manual lays them out: term k of row i is in register
// `i / 8 + 2 * (k / 4)` of lane `4 * (i % 8) + k % 4`, counting terms in registers; and alike for columns.
template <class Term> void mma(float* c, const unsigned* a, const unsigned* b, Term term) {
  const Operands* lanes = meet(operands, {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  for (int place = 0; place < 4; ++place) {
    int group = current % LANES / 4, column = current % 4 * 2 + place % 2;
    for (int k = 0; k < 8; ++k)
      c[place] += term(lanes[4 * group + k % 4].a[place / 2 + 2 * (k / 4)], lanes[4 * column + k % 4].b[k / 4]);
  }
}

float times(unsigned a, unsigned b) { return __uint_as_float(a) * __uint_as_float(b); }

unsigned to_bf16(float x) {
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace

void __syncthreads() { pause(at_block); }

const unsigned long long* gather_from_warp(unsigned long long value) { return meet(words, value); }

unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long* votes = gather_from_warp(vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < LANES; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

unsigned to_tf32(float x) { return x != x ? 0x7FFFE000 : (__float_as_uint(x) + 0x1000) & 0xFFFFE000; }
unsigned to_bf16_pair(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

void mma_tf32(float* c, const unsigned* a, const unsigned* b) {
  mma(c, a, b, [](unsigned x, unsigned y) { return times(x & 0xFFFFE000, y & 0xFFFFE000); });
}

void mma_bf16(float* c, const unsigned* a, const unsigned* b) {
  mma(c, a, b, [](unsigned x, unsigned y) { return times(x << 16, y << 16) + times(x & 0xFFFF0000, y & 0xFFFF0000); });
}

// Returns false if threads were left waiting for each other.
extern "C" bool launch(void (*function)(const void*), const void* words, const unsigned* sizes) {
  static unsigned blocks_run;
  kernel = function, arguments = words, gridDim = {sizes[0], sizes[1]}, blockDim = {sizes[2], sizes[3]};
  for (unsigned y = 0; y < gridDim.y; ++y)
    for (unsigned x = 0; x < gridDim.x; ++x) {
      blockIdx = {gridDim.x - 1 - x, y};
      if (run_block(blockDim.x * blockDim.y, blocks_run++ % 2)) continue;
      for (Thread& thread : threads) thread.started = false;
      return false;
    }
  return true;
}

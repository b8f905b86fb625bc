// The routines of graph/flow.h. The source defines their sizes as SIZE_0 and so on.
#pragma once
#include "scalar.cuh"

DEVICE void control(const char *flag, const u32 *fault, u64 handle) {
  wait_for_inputs();
  set_conditional(handle, *flag && !*fault);
}

// A thread for each WORD of the row.
template <class WORD> DEVICE void place(const char *row, const char *position, char *table) {
  constexpr i64 ROWS = SIZE_0, WORDS = SIZE_1 / sizeof(WORD);
  wait_for_inputs(), launch_next();
  i64 at = (i64)block_index() * THREADS + thread_index(), number = *(const i64 *)position;
  if (at < WORDS && number >= 0 && number < ROWS)
    ((WORD *)table)[number * WORDS + at] = ((const WORD *)row)[at];
}

struct alignas(16) Box {
  float x0, y0, x1, y1;
};

// Rounded as the CPU rounds it, so that both keep the same boxes.
DEVICE bool overlaps(Box a, Box b, float threshold) {
  float shared = times(fmaxf(fminf(a.x1, b.x1) - fmaxf(a.x0, b.x0), 0),
                       fmaxf(fminf(a.y1, b.y1) - fmaxf(a.y0, b.y0), 0));
  if (!(shared > 0)) return false;
  float both = times(a.x1 - a.x0, a.y1 - a.y0) + times(b.x1 - b.x0, b.y1 - b.y0);
  return shared / (both - shared) > threshold;
}

// A bit for each of the first `count` boxes, up to 32, that overlaps. Most do not even touch.
DEVICE u32 overlapping(const Box *boxes, int count, Box b, float threshold) {
  u32 found = 0;
#pragma unroll 4
  for (int i = 0; i < least(count, 32); i++) {
    Box a = boxes[i];
    if (!((a.x1 <= b.x0) | (b.x1 <= a.x0) | (a.y1 <= b.y0) | (b.y1 <= a.y0))) found |= 1u << i;
  }
  for (u32 left = found; left; left &= left - 1) {
    int i = __popc(~left & (left - 1));
    if (!overlaps(boxes[i], b, threshold)) found ^= 1u << i;
  }
  return found;
}

// Larger for a higher score, and then for an earlier box. It is never 0.
DEVICE u64 rank_of(float score, u32 box) {
  u32 size = bits(score) & 0x7fffffffu;
  return u64(score < 0 ? 0x80000000u - size : 0x80000000u + size) << 32 | ~box;
}

// The sum of `own` over the threads before this one, and in `all` over the block.
DEVICE int count_before(int own, int *tallies, int &all) {
  u32 lane = thread_index() % 32, warp = thread_index() / 32;
  int before = 0;
  for (int mask = 1; mask < 32; mask *= 2) {
    int other = shuffle(own, mask);
    before += lane & mask ? other : 0, own += other;
  }
  if (lane == 0) tallies[warp] = own;
  block_barrier();
  all = lane < THREADS / 32 ? tallies[lane] : 0;
  int earlier = lane < warp ? all : 0;
  for (int mask = 16; mask; mask /= 2) all += shuffle(all, mask), earlier += shuffle(earlier, mask);
  block_barrier();
  return earlier + before;
}

// Gathers the THREADS highest ranks of those that it is given. THREADS is a power of two.
struct Leaders {
  u64 *ranks; // Room for twice as many.
  int count = 0;
  u64 floor = 0; // No lower rank can be among them.

  DEVICE void sort() {
    int size = 1;
    while (size < count) size *= 2;
    for (int i = count + thread_index(); i < size; i += THREADS) ranks[i] = 0;
    block_barrier();
    for (int run = 2; run <= size; run *= 2)
      for (int apart = run / 2; apart; apart /= 2) {
        int at = 2 * thread_index() - (thread_index() & (apart - 1));
        if (at < size) {
          u64 a = ranks[at], b = ranks[at + apart];
          if ((a < b) == !(at & run)) ranks[at] = b, ranks[at + apart] = a;
        }
        block_barrier();
      }
    if (count > THREADS) count = THREADS, floor = ranks[THREADS - 1];
  }
};

// The threads have a box each, from the best down, or are not `alive`. Warps in turn settle which
// of theirs stay, and append those to `kept` and their numbers to `picks`. Gives how many, up to
// `most`.
DEVICE int settle(Box box, u32 number, bool alive, int count, float threshold, int most, Box *own,
                  Box *kept, int *tallies, u32 *picks) {
  u32 lane = thread_index() % 32, warp = thread_index() / 32;
  own[thread_index()] = box;
  __syncwarp();
  u32 rivals = overlapping(own + warp * 32, alive ? lane : 0, box, threshold);
  int total = 0;
  for (u32 turn = 0; turn * 32 < count && total < most; turn++) {
    if (warp == turn) {
      // Each round is right about at least one more lane.
      u32 stay = 0, before;
      do before = stay, stay = __ballot_sync(~0u, alive && !(rivals & before));
      while (stay != before);
      int at = total + __popc(stay & ((1u << lane) - 1));
      if (stay >> lane & 1 && at < most) kept[at] = box, picks[at] = number;
      if (lane == 0) tallies[turn] = least(total + __popc(stay), most);
    }
    block_barrier();
    if (warp > turn && alive)
      alive = !overlapping(kept + total, tallies[turn] - total, box, threshold);
    total = tallies[turn];
  }
  return total;
}

// A block for each group, with its candidates in `lists`. A round settles the best THREADS of them,
// and the next strikes out those and what they overlap.
DEVICE void suppress(const char *all_boxes, const char *all_scores, const char *thresholds,
                     const char *limits, char *picks, char *counts, char *lists) {
  constexpr i64 GROUPS_A_SET = SIZE_1, BOXES = SIZE_2, MOST = SIZE_3;
  i64 group = block_index();
  const Box *boxes = (const Box *)all_boxes + group / GROUPS_A_SET * BOXES;
  const float *scores = (const float *)all_scores + group * BOXES;
  u64 *list = (u64 *)lists + group * BOXES, *ranks = (u64 *)shared_memory(), ceiling = ~0ul;
  Box *kept = (Box *)shared_memory() + THREADS;
  int *tallies = (int *)(kept + THREADS);
  wait_for_inputs(), launch_next();
  float bar = ((const float *)thresholds)[0], threshold = ((const float *)thresholds)[1];
  i64 count = least(((const i64 *)limits)[0], BOXES), limit = least(((const i64 *)limits)[1], MOST);
  int length = 0, all;
  constexpr int AHEAD = 8; // Loads that are in flight together.
  for (i64 first = thread_index(); first - thread_index() < count; first += AHEAD * THREADS) {
    float score[AHEAD];
    u32 passed = 0;
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      score[i] = first + i * THREADS < count ? scores[first + i * THREADS] : to_float(0x7fc00000u);
#pragma unroll
    for (int i = 0; i < AHEAD; i++) passed |= u32(!(score[i] <= bar || score[i] != score[i])) << i;
    int to = length + count_before(__popc(passed), tallies, all);
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      if (passed >> i & 1) list[to++] = rank_of(score[i], first + i * THREADS);
    length += all;
  }
  int total = 0;
  for (int fresh = 0; ceiling && total < limit; total += fresh) {
    Leaders leaders = {ranks};
    int left = 0;
    block_barrier();
    for (int from = thread_index(); from - thread_index() < length; from += THREADS) {
      u64 rank = from < length && list[from] < ceiling ? list[from] : 0;
      Box box = rank && fresh ? boxes[~u32(rank)] : Box{};
      for (int i = 0; rank && i < fresh; i += 32)
        if (overlapping(kept + i, fresh - i, box, threshold)) rank = 0;
      // Two counts in one: those that stay in the list, and those that may lead.
      int before = count_before((rank > 0) << 16 | (rank > leaders.floor), tallies, all);
      if (rank) list[left + (before >> 16)] = rank;
      if (rank > leaders.floor) ranks[leaders.count + (before & 0xffff)] = rank;
      left += all >> 16, leaders.count += all & 0xffff;
      if (leaders.count > THREADS && from - thread_index() + THREADS < length) leaders.sort();
    }
    length = left;
    leaders.sort();
    ceiling = leaders.floor;
    u64 rank = thread_index() < leaders.count ? ranks[thread_index()] : 0;
    block_barrier();
    fresh = settle(rank ? boxes[~u32(rank)] : Box{}, ~u32(rank), rank, leaders.count, threshold,
                   least(limit - total, (i64)THREADS), (Box *)ranks, kept, tallies + 32,
                   (u32 *)picks + group * MOST + total);
  }
  if (thread_index() == 0) ((int *)counts)[group] = total;
}

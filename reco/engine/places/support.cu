// The engine's own housekeeping on a GPU: prefix sums, clearing, and the guard against full buffers. No physics.
typedef long long i64;
#define THREADS 256
#define TILE (4 * THREADS)  // the rows that a block scans at a time

// In a batch, blockIdx.z is the event, and each event's slab lies `stride` bytes after the last.
template <typename T> __device__ void shift(T *&address, i64 stride) { address = (T *)((char *)address + blockIdx.z * stride); }

// The sum of `value` over this thread and all lower ones in the block. Every thread also learns the block's total.
__device__ i64 running_sum(i64 value, i64 &total) {
    __shared__ i64 of_warp[THREADS / 32];
    const int thread_in_warp = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int distance = 1; distance < 32; distance *= 2) {
        const i64 lower = __shfl_up_sync(0xffffffff, value, distance);
        if (thread_in_warp >= distance) value += lower;
    }
    __syncthreads();  // the last call's readers are done
    if (thread_in_warp == 31) of_warp[warp] = value;
    __syncthreads();
    total = 0;
    for (int other = 0; other < THREADS / 32; ++other) {
        if (other < warp) value += of_warp[other];
        total += of_warp[other];
    }
    return value;
}

// The row count, or -1 if the event is halted. Without a branch, both loads start at once.
__device__ i64 live_rows(const i64 *halt, const i64 *rows) { return *rows | -(i64)(*halt != 0); }

// Each block owns one stretch of rows.
__device__ i64 stretch_start(i64 rows, int block) {
    const i64 tiles = (rows + TILE - 1) / TILE;
    return min(rows, (tiles + gridDim.x - 1) / gridDim.x * TILE * block);
}

// A thread takes four rows with one instruction. Columns are aligned for that.
__device__ int4 load_four(const int *column, i64 row, i64 end) {
    if (row + 4 <= end) return *(const int4 *)(column + row);
    return make_int4(row < end ? column[row] : 0, row + 1 < end ? column[row + 1] : 0, row + 2 < end ? column[row + 2] : 0, 0);
}

__device__ void store_four(int *column, i64 row, i64 end, int4 values) {
    if (row + 4 <= end) {
        *(int4 *)(column + row) = values;
        return;
    }
    if (row < end) column[row] = values.x;
    if (row + 1 < end) column[row + 1] = values.y;
    if (row + 2 < end) column[row + 2] = values.z;
}

__device__ i64 sum_of(int4 values) { return (i64)values.x + values.y + values.z + values.w; }

// This thread's share of the sum of some rows.
__device__ i64 partial_sum(const int *count, i64 begin, i64 end) {
    i64 sum = 0;
#pragma unroll 4
    for (i64 row = begin + 4 * threadIdx.x; row < end; row += TILE) sum += sum_of(load_four(count, row, end));
    return sum;
}

extern "C" __global__ void sum_stretches(i64 stride, const i64 *halt, const i64 *rows, const int *count, i64 *sums) {
    shift(halt, stride), shift(rows, stride), shift(count, stride), shift(sums, stride);
    const i64 live = live_rows(halt, rows);
    if (live < 0) return;
    i64 total;
    running_sum(partial_sum(count, stretch_start(live, blockIdx.x), stretch_start(live, blockIdx.x + 1)), total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

// Without `has_sums`, each block adds up all earlier rows itself. For a short table that is quicker than a launch.
extern "C" __global__ void scan_stretches(
    i64 stride, const i64 *halt, const i64 *rows, const int *count, const i64 *sums, int *start, i64 *grand_total, i64 has_sums) {
    shift(halt, stride), shift(rows, stride), shift(count, stride), shift(sums, stride);
    shift(start, stride), shift(grand_total, stride);
    const i64 live = live_rows(halt, rows);
    if (live < 0) return;
    const i64 begin = stretch_start(live, blockIdx.x), end = stretch_start(live, blockIdx.x + 1);
    i64 earlier = 0, before, total;
    if (has_sums) {
        for (int block = threadIdx.x; block < blockIdx.x; block += THREADS) earlier += sums[block];
    } else {
        earlier = partial_sum(count, 0, begin);
    }
    running_sum(earlier, before);
    for (i64 tile = begin; tile < end; tile += TILE) {
        const i64 row = tile + 4 * threadIdx.x;
        const int4 own = load_four(count, row, end);
        const i64 first = before + running_sum(sum_of(own), total) - sum_of(own);
        store_four(start, row, end, make_int4(first, first + own.x, first + own.x + own.y, first + own.x + own.y + own.z));
        before += total;
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *grand_total = before;
}

// A ClearOp fills a column's live rows with a pattern. If they exceed the capacity it halts the chain instead.
// `column` and `rows` are offsets in the slab. A negative `rows` stands for the whole capacity.
// One with a `source` takes the place of the others while rounds are skipped: it copies the column from there.
struct ClearOp { i64 column, rows, capacity, row_bytes, pattern, source; };
enum { RUNNING, HALTED, SKIPPING };  // of the halt flag, slab[0]

extern "C" __global__ void clear_and_guard(i64 stride, i64 *slab, const ClearOp *ops) {
    shift(slab, stride);
    const bool is_skipping = slab[0] == SKIPPING;
    const ClearOp op = ops[blockIdx.y];
    const i64 rows = op.rows < 0 ? op.capacity : slab[op.rows / 8];
    if (op.row_bytes && (op.source != 0) != is_skipping) return;
    if (rows > op.capacity || rows < 0) {
        slab[0] = HALTED;
        return;
    }
    const i64 words = (rows * op.row_bytes + 7) / 8;
    for (i64 word = blockIdx.x * THREADS + threadIdx.x; word < words; word += gridDim.x * THREADS)
        slab[op.column / 8 + word] = op.source ? slab[op.source / 8 + word] : op.pattern;
}

// After a round of a processor that repeats: count it, and let its flag decide whether the next kernels run.
extern "C" __global__ void end_round(
    i64 stride, i64 *slab, i64 flag, i64 flag_bits, i64 rounds, i64 number, i64 if_converged, i64 otherwise) {
    shift(slab, stride);
    if (threadIdx.x > 0 || (slab[0] != RUNNING && slab[0] != SKIPPING)) return;  // halted, or a thread has failed
    if (slab[0] == RUNNING) slab[rounds / 8] = number;
    slab[0] = (slab[flag / 8] & flag_bits) ? if_converged : otherwise;
}

extern "C" __global__ void stamp(i64 *nanoseconds) {
    i64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    *nanoseconds = now;
}

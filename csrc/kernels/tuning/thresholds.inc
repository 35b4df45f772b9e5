// Every threshold that chooses a kernel or a launch shape, with its value on an H100 and its reason.
// tuning.cpp has what differs on other GPUs. "Per SM" values are multiplied by the number of
// multiprocessors.

// Pointwise

// Per SM. The small kernel has the least code to fetch, and so wins up to this many elements. Against
// vector loads, and against tiles of long rows, the limit also scales with an element's bytes squared.
FASTPW_THRESHOLD(small_elements, 48'000)
FASTPW_THRESHOLD(small_elements_against_vectors, 1300)
FASTPW_THRESHOLD(small_elements_against_tiles, 300)
FASTPW_THRESHOLD(small_max_transposed_row, 64)
// In a large problem, a thread of that kernel uses its offsets this many times. It then beats vectors
// that have to be put together from the single elements of rows up to this long.
FASTPW_THRESHOLD(repeating_max_row, 64)
FASTPW_THRESHOLD(repeats, 6)
// With shorter rows, L1 serves a transposed operand without tiles.
FASTPW_THRESHOLD(tile_min_row_bytes, 64)
// Rows that are not whole vectors have to be this long for tiles of small elements to pay.
FASTPW_THRESHOLD(tile_min_ragged_row, 128)
// A tile takes one cache line of a transposed operand from each of its columns.
FASTPW_THRESHOLD(tile_column_bytes, 128)
// From this stride on, a warp whose threads each load neighbouring items touches too many lines.
FASTPW_THRESHOLD(interleave_min_step, 3)
FASTPW_THRESHOLD(interleave_min_vector_step, 5)

// The sort

// Tiles are as small as gives each SM this many, since two blocks hide each other's barriers.
FASTPW_THRESHOLD(sort_blocks_per_sm, 2)
// Up to this many entries, one block doing every pass beats three launches a pass.
FASTPW_THRESHOLD(sort_one_block_entries, 4096)

// Scatter: which kernel

// Up to this many bytes of sums in a row, atomics cost less than sorting the index.
FASTPW_THRESHOLD(narrow_row_bytes, 64)
// Up to this much source, one launch of atomics beats the sort's fixed cost, whatever the rows: in
// general, with 16-byte float32 atomics, and with 1- and 2-byte integers, whose atomics are loops.
FASTPW_THRESHOLD(atomic_source_bytes, 32 << 20)
FASTPW_THRESHOLD(vector_atomic_source_bytes, 96 << 20)
FASTPW_THRESHOLD(subword_atomic_source_bytes, 1 << 20)
// Those loops retry for every thread that wants the same word.
FASTPW_THRESHOLD(subword_atomic_entries_per_row, 16)
// Half sums get float32 scratch for the whole output when it is this small beside the input.
FASTPW_THRESHOLD(scratch_bytes_per_entry, 32)
FASTPW_THRESHOLD(source_bytes_per_scratch_byte, 4)
// Scratch that stays in L2 may be larger than that.
FASTPW_THRESHOLD(small_scratch_bytes, 16 << 20)
FASTPW_THRESHOLD(small_scratch_bytes_per_entry, 256)
// Each thread of thread_per_entry is an atomic on part of a sector, so it suits only few threads.
FASTPW_THRESHOLD(thread_per_entry_max_threads, 1 << 17)
// Past this much source, block_per_range takes the longest ranges, for the fewest atomics, or gives
// way to the sort.
FASTPW_THRESHOLD(block_per_range_source_bytes, 24 << 20)
// Two ranges leave so few atomics that the size of the source does not matter.
FASTPW_THRESHOLD(block_per_range_any_width_entries, 8192)
// A block per batch needs this many entries to pay for its table, and blocks for this share of SMs.
FASTPW_THRESHOLD(block_per_batch_min_entries, 64)
FASTPW_THRESHOLD(block_per_batch_min_busy_percent, 70)
// With less source, global atomics are quicker, unless they need scratch.
FASTPW_THRESHOLD(block_per_batch_min_bytes, 1 << 20)
// Messages this narrow take less time and memory to store than their index takes to sort.
FASTPW_THRESHOLD(stored_message_bytes, 16)
// With wider rows, integer atomics cost more than the sort.
FASTPW_THRESHOLD(fixed_point_max_columns, 8)
// From here on, a thread looks at a vector of flags, since starting threads would take longer.
FASTPW_THRESHOLD(fixed_point_many_entries, 1 << 19)
// Clearing and reading scratch for this many more rows than entries costs more than it saves, unless
// the output is small.
FASTPW_THRESHOLD(sparse_min_rows_per_entry, 2)
FASTPW_THRESHOLD(sparse_min_elements, 1 << 20)
// Values whose rows are interleaved are copied first from these sizes on.
FASTPW_THRESHOLD(copied_rows_min_elements, 1 << 21)
FASTPW_THRESHOLD(copied_rows_min_width, 16)
// Other kernels give a block to a few columns of many entries, and idle on a few of wide rows.
FASTPW_THRESHOLD(few_entries_min_columns, 1024)

// Scatter: atomics

// Fewer entries, over all batches, go straight to global memory unless they crowd onto few rows.
FASTPW_THRESHOLD(table_min_entries, 1 << 18)
FASTPW_THRESHOLD(table_min_crowded_entries, 1 << 14)
FASTPW_THRESHOLD(crowded_entries_per_row, 128)
// Fewer items get a thread each, since their time is all latency.
FASTPW_THRESHOLD(atomic_few_items, 1 << 17)
// From this many items on, a sample of the index for runs costs next to nothing.
FASTPW_THRESHOLD(run_min_items, 1 << 21)
// A table that cannot hold the output is only there for hot rows, which claim its slots first.
FASTPW_THRESHOLD(table_hot_rows, 512)
FASTPW_THRESHOLD(table_bytes, 32 << 10)
// The rows in use at once take one of this many shares of L2, if that leaves a block enough items.
FASTPW_THRESHOLD(table_l2_shares, 16)
FASTPW_THRESHOLD(table_min_block_items, 8192)
// A block with a larger table has its SM to itself, and so gets twice the threads.
FASTPW_THRESHOLD(table_bytes_for_two_blocks, 96 << 10)

// Scatter: segmented reduction and half sums

// From this many entries a row on, it pays to arrange for rows to be read from a cache.
FASTPW_THRESHOLD(min_revisits, 3)
// A warp's load of a slab is one 512-byte request. Narrower slabs can keep gathered rows in L2.
FASTPW_THRESHOLD(slab_bytes, 512)
FASTPW_THRESHOLD(min_gathered_slab_bytes, 256)
// Chunks are as long as leaves each SM this many blocks. Short ones spend their time joining, and
// long ones leave SMs idle at the end.
FASTPW_THRESHOLD(segmented_blocks_per_sm, 12)
FASTPW_THRESHOLD(min_chunk_entries, 8)
FASTPW_THRESHOLD(max_chunk_entries, 64)
// From this many teams a block on, bank conflicts cost more than a chunk's last, short batch.
FASTPW_THRESHOLD(odd_chunk_min_teams, 32)
// With offsets, rows up to this long on average get a team each.
FASTPW_THRESHOLD(team_per_row_entries, 64)
// Long rows are cut into pieces as long as leaves each SM this many threads, and no longer than this.
FASTPW_THRESHOLD(team_per_row_threads, 1024)
FASTPW_THRESHOLD(max_piece_entries, 256)
// Shorter ranges merge too few duplicates for the atomics that they add.
FASTPW_THRESHOLD(thread_per_entry_min_range, 256)
FASTPW_THRESHOLD(block_per_range_min_range, 2048)
// As many as shared memory lets an SM hold.
FASTPW_THRESHOLD(block_per_range_blocks_per_sm, 3)

// Gather

// A gather that revisits rows this wide goes in the order of the rows, if the source is larger than
// this share of L2. With a plan, there is no sort to repay.
FASTPW_THRESHOLD(sorted_gather_row_bytes, 256)
FASTPW_THRESHOLD(sorted_gather_l2_percent, 75)
FASTPW_THRESHOLD(planned_gather_l2_percent, 25)
// L1 keeps smaller batches anyway.
FASTPW_THRESHOLD(gather_batch_min_bytes, 16 << 10)
// A thread copies several small packs for one index load along rows or batches of these sizes.
FASTPW_THRESHOLD(repeat_min_packs, 32)
FASTPW_THRESHOLD(repeat_min_batch, 8)
FASTPW_THRESHOLD(repeat_min_items, 1 << 20)

// Rows this wide are as fast to visit in any order, and the sorted one keeps the tables in L1.
FASTPW_THRESHOLD(sorted_spread_row_bytes, 128)
// Per SM. Beyond this many threads, each takes more entries, which repays finding its columns.
FASTPW_THRESHOLD(spread_threads, 4096)
FASTPW_THRESHOLD(spread_max_rounds, 8)

// The patch's reductions

// Grouping an entry costs what stock's atomics take for this many of its elements. What is left
// has to repay our several launches.
FASTPW_THRESHOLD(reduce_grouping_elements, 8)
FASTPW_THRESHOLD(reduce_min_elements, 3 << 20)
// Extrema by atomics take three launches. Stock's index_reduce takes one, and its scatter_reduce one
// whose threads each loop on several addresses.
FASTPW_THRESHOLD(index_extremum_min_elements, 1 << 18)
FASTPW_THRESHOLD(scatter_extremum_min_elements, 1 << 12)
// With fewer entries, no segment is long enough to hold up stock's segment_reduce for long.
FASTPW_THRESHOLD(segment_min_entries, 4096)
// For scalars it gives each segment a block, which is slow only on many short ones or on very long ones.
FASTPW_THRESHOLD(scalar_segment_min_rows, 1 << 14)
FASTPW_THRESHOLD(scalar_segment_short_entries, 128)
FASTPW_THRESHOLD(scalar_segment_long_entries, 1 << 18)
// Its backward needs a plan, which costs what stock takes for this many of an entry's elements. A
// mean needs twice as much of both, since it also divides.
FASTPW_THRESHOLD(segment_backward_plan_elements, 8)
FASTPW_THRESHOLD(segment_backward_min_elements, 1 << 21)
// Up to this many ids, stock's embedding backward is one launch with no sort.
FASTPW_THRESHOLD(stock_embedding_ids, 3072)

// Contraction: which kernel

// The border with cuBLAS, from a sweep of M, N and K. We take every product within the first of these
// sides, and none of which two sides exceed the second.
FASTPW_THRESHOLD(matmul_any_side, 16)
FASTPW_THRESHOLD(matmul_max_middle_side, 512)
// Nor any whose sides all reach this, which is quick to see.
FASTPW_THRESHOLD(matmul_large_side, 32)
// In between, up to this many products to an element moved: if K and N are short enough for a tile
// in shared memory, if they are not, and if K is the longest side.
FASTPW_THRESHOLD(matmul_staged_side, 64)
FASTPW_THRESHOLD(matmul_reuse, 7.0)
FASTPW_THRESHOLD(matmul_unstaged_reuse, 3.2)
FASTPW_THRESHOLD(matmul_long_sum_reuse, 8.0)
// cuBLAS does not split the sums of a batch, so few long ones leave most of its SMs idle.
FASTPW_THRESHOLD(matmul_depth_per_batch, 64)
FASTPW_THRESHOLD(matmul_few_long_sums_reuse, 16.0)
// Tensor cores lower those limits: for half on long sums, and again on aligned sides. Wide
// half rows that are not aligned get none, and raise them.
FASTPW_THRESHOLD(matmul_float64_share, 0.6)
FASTPW_THRESHOLD(matmul_half_share, 0.65)
// Within a contraction, cuBLAS also needs this many products a call, and batches that take few calls.
FASTPW_THRESHOLD(gemm_min_work, 1 << 22)
FASTPW_THRESHOLD(gemm_max_calls, 64)
// The direct kernel needs runs of vectors this long, and this many rows if they are not aligned.
FASTPW_THRESHOLD(direct_min_run_bytes, 32)
FASTPW_THRESHOLD(direct_min_vector_run, 8)
FASTPW_THRESHOLD(direct_min_odd_column_bytes, 128)
FASTPW_THRESHOLD(direct_min_odd_rows, 32)
// With fewer products a thread, the direct kernel has too few loads in flight.
FASTPW_THRESHOLD(direct_min_thread_products, 12)
// Per SM. Smaller problems do not repay the staged kernel's barrier.
FASTPW_THRESHOLD(staged_min_products, 4096)
// Longer rows leave too few outputs in a tile, unless the direct kernel has few rows to take at once.
FASTPW_THRESHOLD(staged_max_row_bytes, 512)
FASTPW_THRESHOLD(staged_max_few_rows_bytes, 4096)
// In a matrix product, longer sums spend their time on loads from shared memory.
FASTPW_THRESHOLD(staged_max_matrix_depth, 32)
// A factor with gaps is copied an element at a time, which pays only if each is used this often.
FASTPW_THRESHOLD(scattered_min_uses, 2)

// Contraction: the direct kernel

// Shorter sums are mostly the elements before and after their aligned vectors.
FASTPW_THRESHOLD(peeled_min_bytes, 256)
// Per SM. Small problems, and middling ones with few outputs, need threads more than they need reuse.
FASTPW_THRESHOLD(dot_max_products, 2 << 10)
FASTPW_THRESHOLD(few_outputs, 4)
FASTPW_THRESHOLD(few_outputs_max_products, 32 << 10)
// Threads go in the output's order while L1 can hold the rows of the large factor that this spreads.
FASTPW_THRESHOLD(by_output_max_row, 64)

// The model that shares a sum among threads and blocks, in microseconds. It is fitted to 700 shapes,
// on which its choice takes 2% longer than the best one.

// A block's time: at least, per round of loads, and per doubling of the threads that share a sum.
FASTPW_THRESHOLD(block_time, 0.7)
FASTPW_THRESHOLD(round_time, 0.5)
FASTPW_THRESHOLD(reduction_time, 0.04)
// The launch that adds up a split sum: at least, and per byte of partial sums.
FASTPW_THRESHOLD(join_time, 0.9)
FASTPW_THRESHOLD(join_byte_time, 2.5e-6)
// A byte, at one SM's share of the bandwidth.
FASTPW_THRESHOLD(byte_time, 44e-6)
// What each separate stretch of memory that a warp reads costs on top.
FASTPW_THRESHOLD(stretch_bytes, 7.3)
// The share of one wave that is lost because its blocks end at different times.
FASTPW_THRESHOLD(tail_share, 0.09)

// Contraction: the staged kernel

// Small enough that an SM holds eight tiles, and large enough to repay a block's set-up.
FASTPW_THRESHOLD(staged_tile_bytes, 24 << 10)
FASTPW_THRESHOLD(staged_min_tile_bytes, 2 << 10)
FASTPW_THRESHOLD(staged_max_outputs, 4096)
// A factor is copied with its gaps if that reads at most this many times its bytes.
FASTPW_THRESHOLD(staged_max_waste, 2)
// Rows whose length is a multiple of this would start on the same shared-memory banks.
FASTPW_THRESHOLD(staged_conflict_bytes, 16)
// Up to this many outputs that use the same rows of the larger factor join one tile.
FASTPW_THRESHOLD(staged_max_sharers, 16)
// A thread finds its place within an item once, so items should not have many more outputs than the
// block has threads.
FASTPW_THRESHOLD(staged_good_item_outputs, 1000)

// Contraction: register tiles

// A thread with outputs in one direction loads again for each output in the other. Its vectors beat
// a tile's single elements on results narrower than this, and for longer if they run along columns.
FASTPW_THRESHOLD(tiles_min_side, 3)
FASTPW_THRESHOLD(tiles_min_side_for_columns, 16)
// From this depth on, they also win wherever one thread has the whole of the narrow side.
FASTPW_THRESHOLD(tiles_max_depth_against_vectors, 32)
// Seven blocks fit an SM. Fewer register tiles to a block leave its threads idle, and smaller
// matrices most of each register tile.
FASTPW_THRESHOLD(staged_tiles_bytes, 24 << 10)
FASTPW_THRESHOLD(staged_tiles_min_outputs, 1024)
FASTPW_THRESHOLD(staged_tiles_min_slots, 24)
FASTPW_THRESHOLD(staged_tiles_min_area, 6)
// Per SM. In smaller problems, each thread would have too long a sum to work through.
FASTPW_THRESHOLD(staged_tiles_min_products, 24 << 10)
// Up to this width, storing vectors saves more bank conflicts than loading neighbours causes.
FASTPW_THRESHOLD(staged_tiles_packed_columns, 8)

// Small linear systems

// A warp keeps its 32 right-hand sides and solutions in shared memory.
FASTPW_THRESHOLD(solve_max_right_elements, 64)
// Small blocks fit an SM in greater numbers, and so keep more loads in flight.
FASTPW_THRESHOLD(solve_block_bytes, 16 << 10)

// The patch's everyday ops

// Below these sizes stock's kernels are as quick. Wider pieces, and aligned ones, each take four
// times as much.
FASTPW_THRESHOLD(arithmetic_min_elements, 1 << 20)
FASTPW_THRESHOLD(sum_min_elements, 1 << 17)
FASTPW_THRESHOLD(cat_min_elements, 1 << 20)
FASTPW_THRESHOLD(cat_narrow_piece, 16)
// Stock moves aligned pieces as vectors, and is at the floor from this width on.
FASTPW_THRESHOLD(cat_wide_vector_bytes, 128)
// Small enough that an SM holds eight tiles.
FASTPW_THRESHOLD(cat_tile_bytes, 24 << 10)
// Stock is at the floor on large sums along rows this long, and across them if there are enough
// outputs to occupy the GPU.
FASTPW_THRESHOLD(sum_long_row, 512)
FASTPW_THRESHOLD(sum_large_elements, 1 << 22)
FASTPW_THRESHOLD(sum_many_outputs, 1 << 15)

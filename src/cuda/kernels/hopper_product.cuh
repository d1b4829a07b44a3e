// Matrix products with constant weights, and convolutions, on sm_90a. hopper_config.h has the vocabulary.
//
// A block has one warp that fetches input, one that fetches weights, and teams of warp groups that multiply and run the
// epilogue. The weights do not depend on the previous kernel, so they are on their way while it still runs.
#pragma once

#include "hopper_moments.cuh"
#include "hopper_turns.cuh"

namespace kiln::hopper {

template <Config config, class Element>
class Block {
  using Sum = decltype(+widen(Element{}));  // An int for integers, and else a float.
  static constexpr int fills = config.fills(), steps = config.steps(), fill_steps = steps / fills;
  static constexpr int teams = config.teams, team_warps = config.team_warps(), multicast = config.multicast;
  static constexpr int line_bytes = config.line_bytes(), slice_bytes = config.tile_columns * line_bytes;
  static constexpr uint32_t cluster = config.cluster(), column_tiles = config.column_tiles();
  static constexpr bool resident = config.resident(), persistent = config.persistent;
  static constexpr bool unrolled = config.unrolled();
  static constexpr int input_bytes = config.input_stage_bytes(), step_bytes = config.step_bytes();
  static constexpr int step_depths = config.step_slices * config.slice_depth / 16;  // A wgmma is 16 deep.
  static_assert(persistent ? config.split == 1 && (multicast == 1 || !resident)
                           : teams == 1 && (config.split == 1 || multicast == 1));

  static_assert(!config.balanced || (persistent && !resident));

 public:
  __device__ Block(const Parameters& parameters, char* shared)
      : parameters_(parameters),
        shared_(shared),
        inputs_(barrier(0)),
        weights_(barrier(2 * config.input_stages)),
        baton_(barrier(2 * (config.input_stages + config.weight_stages))),
        jobs_(config.jobs(parameters.extents)),
        turns_(jobs_) {}

  __device__ void initialize_barriers(uint32_t warp) const {
    if (warp == 0 && elected()) inputs_.initialize(team_warps);
    if (warp == 1 && elected()) weights_.initialize(team_warps * multicast);
    if (warp == 2 && elected()) {
      for (int i = 0; i <= teams; ++i) baton_[i].initialize(team_warps);
    }
    publish_barriers<cluster>();
  }

  __device__ void fetch_input(const TensorMap& input) {
    prefetch(input);
    for (uint32_t turn = 0; turns_.has(turn); ++turn) {
      const auto [job, first, end] = turns_[turn];
      const Tile<config> tile = tile_of(job);
      const uint32_t channel = Config(config).first_channel(job % column_tiles);
      if (turn == 0) wait_for_producers(parameters_.beside);
#pragma unroll(unrolled ? fills : 1)
      for (uint32_t fill = first; fill < end; ++fill, inputs_.advance()) {
        inputs_.wait_until_empty();
        tile.fetch(address(0) + inputs_.stage() * input_bytes, input, channel, part() * fills + fill, inputs_.full());
        // Any sooner, and the kernel after the next would compete with this one for room.
        if (fill == first) release_consumers();
      }
      if (!persistent) break;
    }
    outlast_producers();
  }

  /// With multicast, each block fetches its share of every slice for all.
  __device__ void fetch_weights() {
    constexpr uint32_t share = slice_bytes / multicast, stored = config.summed_slices();
    constexpr bool overshoots = config.slices() * config.split > stored;
    constexpr uint64_t pitch = uint64_t(config.packed_columns()) * line_bytes;
    const uint32_t offset = rank() % multicast * share;
    const char* zeros = parameters_.weights + stored * pitch;
    for (uint32_t turn = 0; turns_.has(turn); ++turn) {
      const auto [job, first, end] = turns_[turn];
      uint32_t slice = (part() * steps + first * fill_steps) * config.step_slices;
      const char* from = parameters_.weights + slice * pitch + job % column_tiles * slice_bytes + offset;
#pragma unroll(unrolled ? steps : 1)
      for (uint32_t step = first * fill_steps; step < end * fill_steps; ++step, weights_.advance()) {
        weights_.wait_until_empty();
        weights_.full().arrive_expecting(step_bytes);
        const uint32_t to = address(config.weights_offset()) + weights_.stage() * step_bytes + offset;
#pragma unroll
        for (int i = 0; i < config.step_slices; ++i, ++slice, from += pitch) {
          const char* source = overshoots && slice >= stored ? zeros : from;
          copy_bytes<multicast>(to + i * slice_bytes, source, share, weights_.full());
        }
      }
      if (resident || !persistent) break;
    }
    prefetch_upcoming();
    // A block must outlive the other blocks' arrivals at its barriers.
    for (int stage = 0; persistent && multicast > 1 && stage < config.weight_stages; ++stage, weights_.advance()) {
      weights_.wait_until_empty();
    }
  }

  template <class Epilogue>
  __device__ void consume(const Epilogue& epilogue, uint32_t warp) {
    const Seat seat{warp % team_warps, threadIdx.x % 32};
    const uint32_t team = teams == 1 ? 0 : warp / team_warps;
    const Relay<config> relay(parameters_, seat);
    skip_turns(0, team);
    for (uint32_t turn = team; turns_.has(turn); turn += teams) {
      const auto [job, first, end] = turns_[turn];
      auto writer = writer_of(epilogue, job, seat);
      if (turn == team) wait_for_producers(parameters_.beside);
      Sums<config, Sum> sums;
      if (first > 0) relay.take(sums);
      writer.prefetch();
      sums.pin();
      accumulate(sums, turn, end - first, seat.warp / 4, [&] { writer.prepare(); });
      if (end < fills) {
        relay.pass(sums);
      } else {
        auto&& results = as_floats(sums);
        writer.write(results);
        if constexpr (Epilogue::returns) {
          constexpr int tile_moments = config.tile_moments();
          float* moments = static_cast<float*>(parameters_.workspace) + int64_t{place_of(job)} * tile_moments;
          store_moments(results, tile_of(job), seat, job % column_tiles * config.tile_columns, moments);
        }
      }
      if (!persistent) return;
      skip_turns(turn + 1, teams - 1);
    }
  }

 private:
  __device__ uint32_t address(int offset) const { return __cvta_generic_to_shared(shared_) + offset; }
  __device__ Barrier barrier(int index) const { return Barrier{address(config.barriers_offset())}[index]; }
  __device__ static uint32_t rank() { return blockIdx.x % cluster; }
  __device__ static uint32_t part() { return rank() % config.split; }

  /// Columns vary fastest, so that the blocks that read the same input do so at the same time.
  __device__ uint32_t place_of(uint32_t job) const {
    return (parameters_.backwards ? jobs_ - 1 - job : job) / column_tiles * multicast + rank() % multicast;
  }
  __device__ Tile<config> tile_of(uint32_t job) const { return Tile<config>(parameters_, place_of(job)); }

  template <class Epilogue>
  __device__ auto writer_of(const Epilogue& epilogue, uint32_t job, Seat seat) const {
    const int column = job % column_tiles * config.tile_columns;
    if constexpr (config.split == 1) {
      return DirectWriter<config, Epilogue>(epilogue, tile_of(job), column, seat);
    } else {
      char* partials = shared_ + config.partials_offset();
      return SplitWriter<config, Epilogue>(epilogue, tile_of(job), column, seat, rank(), partials, baton_[teams]);
    }
  }

  __device__ void prefetch_upcoming() const {
    const int share = pad_to(parameters_.upcoming_bytes / gridDim.x + 1, 128), begin = blockIdx.x * share;
    const int bytes = min(share, parameters_.upcoming_bytes - begin);
    if (bytes > 0) prefetch_into_l2(parameters_.upcoming + begin, bytes);
  }

  __device__ void skip_turns(uint32_t first, uint32_t count) {
    uint32_t skipped = config.balanced ? 0 : count * fills;
    for (uint32_t turn = first; config.balanced && turn < first + count; ++turn) {
      skipped += turns_[turn].end - turns_[turn].first;
    }
    inputs_.advance(skipped);
    if (!resident) weights_.advance(skipped * fill_steps);
  }

  /// Multiplies the `count` fills of the block's `turn`-th turn. A step stays in flight while the next is issued, so
  /// its buffers are handed back one step late.
  template <class Meanwhile>
  __device__ void accumulate(Sums<config, Sum>& sums, uint32_t turn, int count, uint32_t warpgroup,
                             Meanwhile meanwhile) {
    if (teams > 1 && turn > 0) baton_[turn % teams].wait((turn - 1) / teams);
    Barrier input_read{}, weights_read{};
    __builtin_assume(count > 0);  // For a path around the loop, ptxas would make each wgmma wait for the one before.
#pragma unroll(unrolled ? fills : 1)
    for (int fill = 0; fill < count; ++fill, inputs_.advance()) {
#pragma unroll(unrolled ? fill_steps : 1)
      for (int step = 0; step < fill_steps; ++step, weights_.advance()) {
        const bool started = fill > 0 || step > 0;
        wait_for_both(inputs_.full(), inputs_.lap(), weights_.full(), resident ? 0 : weights_.lap());
        const bool refill_input = step == 0 && (persistent || fill - 1 + config.input_stages < fills);
        const bool refill_weights =
            !resident && (persistent || fill * fill_steps + step - 1 + config.weight_stages < steps);
        multiply_step(sums, step, warpgroup);
        if (started && (refill_input || refill_weights)) {
          await_products<1>();
          if (elected()) {
            if (refill_input) input_read.arrive();
            if (refill_weights) release_weights(weights_read);
          }
        }
        input_read = inputs_.empty();
        weights_read = weights_.empty();
      }
    }
    if (teams > 1 && elected()) baton_[(turn + 1) % teams].arrive();
    meanwhile();
    await_products<0>();
    if (persistent && elected()) {
      input_read.arrive();
      release_weights(weights_read);
    }
    sums.pin();
  }

  __device__ void multiply_step(Sums<config, Sum>& sums, int step, uint32_t warpgroup) const {
    using Rows = Tile<config>;
    const auto input = Rows::Matrix::at(address(0)) + Rows::band_offset(warpgroup * config.bands()) +
                       inputs_.stage() * input_bytes + Rows::slice_offset(step * config.step_slices);
    const auto weight = SharedMatrix<line_bytes>::at(address(config.weights_offset())) + weights_.stage() * step_bytes;
    begin_products();
#pragma unroll
    for (int depth = 0; depth < step_depths; ++depth) {
      const int slice = 32 * depth / line_bytes, byte = 32 * depth % line_bytes;
#pragma unroll
      for (int band = 0; band < config.bands(); ++band) {
        const auto a = input + (Rows::band_offset(band) + Rows::slice_offset(slice) + byte);
        const auto b = weight + (slice * slice_bytes + byte);
        multiply(Element{}, sums.bands[band], a.descriptor(), b.descriptor());
      }
    }
    commit_products();
  }

  __device__ static void release_weights(Barrier empty) {
    if (!resident && multicast == 1) empty.arrive();
    if (!resident && multicast > 1) {
      for (int block = 0; block < multicast; ++block) empty.arrive_in_block(block);
    }
  }

  const Parameters& parameters_;
  char* shared_;
  Ring<config.input_stages> inputs_;
  Ring<config.weight_stages> weights_;
  Barrier baton_;  // One for each team, then the one on which partial sums are gathered.
  uint32_t jobs_;
  Turns<config> turns_;
};

/// The body of a kernel with __launch_bounds__(config.threads(), config.occupancy).
template <Config config, class Element, class Epilogue>
__device__ void run(const TensorMap& input, const Parameters& parameters, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  constexpr Config c = config;
  // The shuffle tells the compiler that the value is the same in all lanes.
  const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  Block<config, Element> block(parameters, shared);
  block.initialize_barriers(warp);
  if (warp >= c.consumer_warps()) {
    if constexpr (c.trades_registers()) give_up_registers<c.producer_registers()>();
    if (warp == c.consumer_warps() && elected()) block.fetch_input(input);
    if (warp == c.consumer_warps() + 1 && elected()) block.fetch_weights();
  } else {
    if constexpr (c.trades_registers()) take_registers<c.consumer_registers()>();
    block.consume(epilogue, warp);
  }
}

}  // namespace kiln::hopper

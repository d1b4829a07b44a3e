// Attention on sm_90a. A job is one head of one sequence, for as many tiles of 64 queries as a block has warp groups.
// One warp fetches every n-th job and describes it in shared memory, so that the others know nothing of sequences and
// never wait for global memory. One warp group's softmax hides behind another's products.
#pragma once

#include "attention_scores.cuh"
#include "hopper_async.cuh"
#include "hopper_attention_config.h"
#include "hopper_wgmma.cuh"

namespace kiln::hopper {

/// Each is [batch, heads, tokens, features], with a box of one slab of a tile or a step. A packed sequence is seen as
/// the last tokens of a window of the longest length, and windows start at every token. TMA then gives zeros for the
/// next sequence's tokens, whose NaNs a weight of zero would not hide.
struct AttentionMaps {
  TensorMap query, key, value;
};

/// Config also has: warpgroups, step_keys, stages and query_stages.
template <typename Config>
class AttentionBlock {
  using T = typename Config::Element;
  static constexpr AttentionLayout layout{Config::depth,     Config::width,  Config::warpgroups,
                                          Config::step_keys, Config::stages, Config::query_stages};
  static constexpr int warpgroups = layout.warpgroups, step_keys = layout.step_keys, slab = layout.slab();
  static constexpr int line_bytes = layout.line_bytes(), width_slabs = layout.width_slabs();
  static constexpr int tile_bytes = layout.tile_bytes(), key_bytes = layout.key_bytes();
  static constexpr int value_bytes = layout.value_bytes();
  using Matrix = SharedMatrix<line_bytes>;

  struct alignas(16) Job {
    int first_query, queries;  // With no queries, there are no more jobs.
    int first_row;             // Of the sequence's results for this head.
    int first_warpgroup;       // Tiles are dealt in rotation, since some jobs have few.
    int keys, place, head;
  };
  struct alignas(8) Step {
    float key_biases[step_keys];
    int is_biased, is_last;
  };
  using WarpSums = float[8][slab + 8];

  /// Staggers three warp groups, in the jobs that have a tile for each.
  struct Turns {
    int warpgroup;
    bool apply;

    __device__ void take() const {
      if (warpgroups > 2 && apply) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
    }
    __device__ void pass() const {
      if (warpgroups > 2 && apply)
        asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warpgroup + 1) % warpgroups) : "memory");
    }
  };

 public:
  __device__ AttentionBlock(const Bias<int>& bias, const AttentionSizes<int>& sizes, char* shared)
      : bias_(bias),
        sizes_(sizes),
        shared_(shared),
        queries_(barrier(0)),
        keys_(barrier(2 * Config::query_stages)),
        values_(barrier(2 * (Config::query_stages + Config::stages))) {}

  template <typename Epilogue>
  __forceinline__ void run(const AttentionMaps& maps, bool backwards, const Epilogue& epilogue) {
    constexpr AttentionLayout own = layout;
    const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp == 0 && elected()) queries_.initialize(4 * warpgroups);
    if (warp == 1 && elected()) keys_.initialize(4 * warpgroups);
    if (warp == 2 && elected()) values_.initialize(4 * warpgroups);
    publish_barriers<1>();
    if (warp >= 4 * warpgroups) {
      if constexpr (own.trades_registers()) give_up_registers<own.producer_registers()>();
      if (warp == 4 * warpgroups) produce(maps, backwards);
    } else {
      if constexpr (own.trades_registers()) take_registers<own.consumer_registers()>();
      consume(warp, epilogue);
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ uint32_t address(int offset) const { return __cvta_generic_to_shared(shared_) + offset; }
  __device__ Barrier barrier(int index) const { return Barrier{address(kBarriers)}[index]; }
  __device__ Job& job() const { return reinterpret_cast<Job*>(shared_ + kJobs)[queries_.stage()]; }
  __device__ Step& step() const { return reinterpret_cast<Step*>(shared_ + kSteps)[keys_.stage()]; }
  __device__ uint32_t tile_address(int tile) const {
    return address((queries_.stage() * warpgroups + tile) * tile_bytes);
  }
  __device__ uint32_t key_address() const { return address(kKeys + keys_.stage() * key_bytes); }
  __device__ uint32_t value_address() const { return address(kValues + values_.stage() * value_bytes); }
  __device__ Scoring<Config, int> scoring_of(const Job& job) const {
    return {bias_.of(job.place, job.head), job.queries, job.keys};
  }

  __forceinline__ void produce(const AttentionMaps& maps, bool backwards) {
    if (elected()) prefetch(maps.query), prefetch(maps.key), prefetch(maps.value);
    const uint32_t heads = sizes_.heads, blocks = divide_up(sizes_.queries.longest, 64 * warpgroups);
    const uint32_t jobs = sizes_.batch * blocks * heads;
    int first_warpgroup = 0;
    for (uint32_t number = blockIdx.x; number < jobs; number += gridDim.x) {
      const int head = number % heads, key_head = sizes_.key_head(head), turn = number / heads / blocks;
      // Last queries first: under a causal mask they have the most to do.
      const int first_query = (blocks - 1 - number / heads % blocks) * 64 * warpgroups;
      const int place = backwards ? sizes_.batch - 1 - turn : turn;
      // Keeps the divisions above the wait.
      asm volatile("" ::"r"(key_head), "r"(first_query), "r"(place));
      queries_.wait_until_empty();
      wait_for_producers();
      const int batch = Config::packed ? by_length(place) : place;
      const Tokens<int> queries = sizes_.queries.template at<Config::packed>(batch);
      const Tokens<int> keys = sizes_.keys.template at<Config::packed>(batch);
      if (first_query >= queries.count) continue;
      const int tiles = min(divide_up(queries.count - first_query, 64), warpgroups);
      const int seen = Config::causal ? min(keys.count, first_query + 64 * tiles) : keys.count;
      const Job own{first_query, queries.count, int(queries.first * heads + head), first_warpgroup, seen,
                    keys.place,  head};
      if (elected()) {
        for (int tile = 0; tile < tiles; ++tile) {
          fetch<Config::depth, 64>(tile_address(tile), maps.query, sizes_.queries, queries, first_query + 64 * tile,
                                   head, queries_.full());
        }
        job() = own;
        queries_.full().arrive_expecting(tiles * tile_bytes);
      }
      queries_.advance();
      first_warpgroup = (first_warpgroup + tiles) % warpgroups;
      fetch_steps(maps, keys, key_head, scoring_of(own));
    }
    queries_.wait_until_empty();
    if (elected()) {
      job() = {};
      queries_.full().arrive();
    }
  }

  /// The sequence at this place once each 32 are sorted by length. A block's every n-th job then draws on all lengths,
  /// and blocks finish together.
  __forceinline__ int by_length(int place) const {
    const int first = place / 32 * 32;
    const int length = first + lane() < sizes_.batch ? sizes_.keys.template at<true>(first + lane()).count : -1;
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < 32; ++other) {
      const int rival = __shfl_sync(~0u, length, other);
      rank += rival > length || (rival == length && other < lane());
    }
    return first + __ffs(__ballot_sync(~0u, rank == place % 32)) - 1;
  }

  template <int features, int rows>
  __device__ static void fetch(uint32_t to, const TensorMap& map, const Sequences<int>& all, const Tokens<int>& tokens,
                               int first, int head, Barrier done) {
    const int token = Config::packed ? first + all.longest - tokens.count : first;
    const int window = Config::packed ? tokens.first + tokens.count : tokens.place;
#pragma unroll
    for (int feature = 0; feature < features; feature += slab, to += rows * line_bytes) {
      copy_box(to, map, {feature, token, head, window}, done);
    }
  }

  __forceinline__ void fetch_steps(const AttentionMaps& maps, const Tokens<int>& keys, int head,
                                   const Scoring<Config, int>& scoring) {
    for (int first = 0, end = 1; first < end; first += step_keys, keys_.advance(), values_.advance()) {
      keys_.wait_until_empty();
      if (elected())
        fetch<Config::depth, step_keys>(key_address(), maps.key, sizes_.keys, keys, first, head, keys_.full());
      values_.wait_until_empty();
      if (elected()) {
        fetch<Config::width, step_keys>(value_address(), maps.value, sizes_.keys, keys, first, head, values_.full());
        values_.full().arrive_expecting(value_bytes);
      }
      // The first step is on its way before any bias is read.
      if (first == 0) end = weighty_keys(scoring);
      describe_step(scoring, first, end);
    }
  }

  /// Where the keys end that may have any weight.
  __forceinline__ static int weighty_keys(const Scoring<Config, int>& scoring) {
    if (Config::bias != BiasKind::PerKey || Config::packed || scoring.keys <= step_keys) return scoring.keys;
    int end = 0;
    bool has_open_key = false;
    for (int first = lane(); first < scoring.keys; first += 4 * 32) {
      float biases[4];
#pragma unroll
      for (int part = 0; part < 4; ++part) biases[part] = scoring.key_bias(first + 32 * part);
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        if (!(biases[part] <= kMasked)) end = first + 32 * part + 1;
        has_open_key |= biases[part] > kOpen;
      }
    }
    return __any_sync(~0u, has_open_key) ? __reduce_max_sync(~0u, end) : scoring.keys;
  }

  __forceinline__ void describe_step(const Scoring<Config, int>& scoring, int first, int end) const {
    constexpr int parts = divide_up(step_keys, 32);
    float biases[parts];
#pragma unroll
    for (int part = 0; part < parts; ++part) biases[part] = scoring.key_bias(first + 32 * part + lane());
    bool is_biased = false;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      if (32 * part + lane() >= step_keys) break;
      step().key_biases[32 * part + lane()] = to_base_2(biases[part]);
      is_biased |= biases[part] != 0;
    }
    is_biased = __any_sync(~0u, is_biased);
    __syncwarp();
    if (elected()) {
      step().is_biased = is_biased;
      step().is_last = first + step_keys >= end;
      keys_.full().arrive_expecting(key_bytes);
    }
  }

  template <typename Epilogue>
  __forceinline__ void consume(uint32_t warp, const Epilogue& epilogue) {
    const int warpgroup = warp / 4;
    Turns{warpgroup, warpgroup == warpgroups - 1}.pass();
    wait_for_producers();
    release_consumers();
    for (;;) {
      queries_.wait_until_full();
      const Job own = job();
      if (uniform(own.queries == 0)) return;
      const int tile = (warpgroup + warpgroups - __shfl_sync(~0u, own.first_warpgroup, 0)) % warpgroups;
      const int first_query = own.first_query + 64 * tile + warp % 4 * 16;
      if (uniform(own.first_query + 64 * tile >= own.queries)) {
        sit_out();
        continue;
      }
      const Turns turns{warpgroup, uniform(own.first_query + 64 * (warpgroups - 1) < own.queries)};
      RunningSoftmax softmax;
      float sums[width_slabs][slab / 2] = {};
      attend(sums, softmax, Matrix::at(tile_address(tile)), scoring_of(own), first_query, turns);
      finish(sums, softmax, own.first_row + first_query * sizes_.heads, own.queries - first_query,
             reinterpret_cast<WarpSums*>(shared_ + kSums)[warp], epilogue);
    }
  }

  /// Tells the compiler that all lanes agree, which lets the rings stay in uniform registers.
  __device__ static bool uniform(bool condition) { return __any_sync(~0u, condition); }

  template <int stages>
  __device__ static void hand_back(Ring<stages>& ring) {
    __syncwarp();
    if (elected()) ring.empty().arrive();
    ring.advance();
  }

  __forceinline__ void sit_out() {
    hand_back(queries_);
    for (bool is_last = false; !is_last;) {
      keys_.wait_until_full();
      is_last = uniform(step().is_last);
      hand_back(keys_);
      values_.wait_until_full();
      hand_back(values_);
    }
  }

  /// A step's values are summed during the softmax of the next.
  __forceinline__ void attend(float (&sums)[width_slabs][slab / 2], RunningSoftmax& softmax, Matrix queries,
                              const Scoring<Config, int>& scoring, int first_query, Turns turns) {
    float scores[step_keys / 2];
    uint32_t weights[step_keys / 16][4];
    bool is_last;
    const auto start_scores = [&] {
      const Matrix keys = Matrix::at(key_address());
      turns.take();
      begin_products();
      multiply<false>(T{}, scores, queries.descriptor(), keys.descriptor());
#pragma unroll
      for (int feature = 16; feature < Config::depth; feature += 16) {
        const int before = feature / slab * line_bytes, byte = feature % slab * 2;
        multiply(T{}, scores, (queries + (64 * before + byte)).descriptor(),
                 (keys + (step_keys * before + byte)).descriptor());
      }
      commit_products();
    };
    const auto weigh = [&](int first_key) {
      pin(scores);
      is_last = uniform(step().is_last);
      const bool is_biased = Config::bias == BiasKind::Full || Config::scale() <= 0 ||
                             uniform(step().is_biased || (Config::causal && first_key + step_keys > first_query));
      if (is_biased) scoring.apply(scores, step().key_biases, first_query, first_key);
      hand_back(keys_);
      softmax.exponentiate(scores, is_biased ? 1 : Config::scale() * kLog2E);
    };
    const auto narrow_weights = [&] {
#pragma unroll
      for (int part = 0; part < step_keys / 16; ++part) narrow_slab<T>(weights[part], scores, part);
    };
    const auto start_sums = [&] {
      const Matrix values = Matrix::at(value_address());
#pragma unroll
      for (auto& part : sums) pin(part);
      begin_products();
#pragma unroll
      for (int part = 0; part < step_keys / 16 * width_slabs; ++part) {
        const int key = part / width_slabs * 16, own = part % width_slabs;
        multiply_held(T{}, sums[own], weights[key / 16], (values + (own * step_keys + key) * line_bytes).descriptor());
      }
      commit_products();
    };
    const auto await_sums = [&] {
      await_products<0>();
#pragma unroll
      for (auto& part : sums) pin(part);
      hand_back(values_);
    };

    keys_.wait_until_full();
    start_scores();
    turns.pass();
    await_products<0>();
    weigh(0);
    narrow_weights();
    for (int first_key = step_keys; !is_last; first_key += step_keys) {
      wait_for_both(keys_.full(), keys_.lap(), values_.full(), values_.lap());
      start_scores();
      start_sums();
      turns.pass();
      await_products<1>();
      weigh(first_key);
      pin(scores);
      await_sums();
      narrow_weights();
#pragma unroll
      for (auto& part : sums) softmax.rescale(part);
    }
    values_.wait_until_full();
    start_sums();
    hand_back(queries_);
    await_sums();
  }

  /// The sums pass through shared memory, which gives each thread eight neighbouring ones.
  template <typename Epilogue>
  __forceinline__ void finish(const float (&sums)[width_slabs][slab / 2], const RunningSoftmax& softmax, int first_row,
                              int queries, WarpSums& staged, const Epilogue& epilogue) const {
    constexpr int packets = slab / 8;
    static_assert(Epilogue::width == 8);
    const float inverses[2] = {inverse_total(softmax.total(0), Config::zero_masked_rows),
                               inverse_total(softmax.total(1), Config::zero_masked_rows)};
#pragma unroll
    for (int part = 0; part < 2 * width_slabs; ++part) {
      const int half = part % 2;
      __syncwarp();
#pragma unroll
      for (int group = 0; group < packets; ++group) {
        const float* two = &sums[part / 2][4 * group + 2 * half];
        *reinterpret_cast<float2*>(&staged[lane() / 4][8 * group + lane() % 4 * 2]) = {two[0] * inverses[half],
                                                                                       two[1] * inverses[half]};
      }
      __syncwarp();
#pragma unroll
      for (int round = 0; round < packets / 4; ++round) {
        const int line = (32 * round + lane()) / packets, feature = lane() % packets * 8;
        const int query = 8 * half + line, row = first_row + query * sizes_.heads, column = part / 2 * slab + feature;
        const auto packet = load<8, false>(&staged[line][feature], true);
        float values[8];
        memcpy(values, &packet, sizeof values);
        if (query < queries && column < Config::width) {
          epilogue.store(epilogue.constants(column), epilogue.operands(row, column), row, column, values);
        }
      }
    }
  }

  static constexpr int kKeys = layout.keys_offset(), kValues = layout.values_offset(), kSums = layout.sums_offset();
  static constexpr int kJobs = layout.jobs_offset(), kSteps = layout.steps_offset(),
                       kBarriers = layout.barriers_offset();
  static_assert(kSums + 4 * warpgroups * sizeof(WarpSums) == kJobs &&
                kJobs + Config::query_stages * sizeof(Job) == kSteps &&
                kSteps + Config::stages * sizeof(Step) == kBarriers);

  Bias<int> bias_;
  AttentionSizes<int> sizes_;
  char* shared_;
  Ring<Config::query_stages> queries_;
  Ring<Config::stages> keys_, values_;
};

}  // namespace kiln::hopper

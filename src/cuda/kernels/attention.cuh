// Attention in one pass over the keys, with a running softmax, on the mma.sync tensor cores of sm_80 and later.
#pragma once

#include "attention_scores.cuh"
#include "mma.cuh"

namespace kiln {

/// [batch, tokens, heads, features], with contiguous features.
template <typename T, typename Index>
struct Heads {
  const T* data;
  Index batch_stride, token_stride, head_stride;

  const T* of(Index batch, Index head) const { return data + batch * batch_stride + head * head_stride; }
};

/// A block takes `query_warps * 16 * tiles` queries of one head. Its `key_warps` share out each step's keys, which
/// shortens the critical path when there are few queries, and their results are merged at the end.
///
/// Config also has: tiles, query_warps, key_warps, warp_keys, stages (1 or 2) and aligned (rows can be copied 16 bytes
/// at a time).
template <typename Config, typename Index>
class Attention {
  using T = typename Config::Element;
  static constexpr int kDepth = (Config::depth + 15) / 16 * 16, kWidth = (Config::width + 15) / 16 * 16;
  static constexpr int kTiles = Config::tiles, kWarpKeys = Config::warp_keys, kKeyWarps = Config::key_warps;
  static constexpr int kQueries = Config::query_warps * kTiles * 16, kKeys = kKeyWarps * kWarpKeys;
  static constexpr int kThreads = Config::query_warps * kKeyWarps * 32;
  static constexpr int kBiasesPerThread = (kKeys + kThreads - 1) / kThreads;

  // Rows are padded so that the eight rows of a matrix fall in different banks.
  struct Step {
    T keys[kKeys][kDepth + 8];
    T values[kKeys][kWidth + 8];
    float bias[kKeys];
  };
  struct Operands {
    T queries[kQueries][kDepth + 8];
    Step steps[Config::stages];
  };
  struct Results {
    float sums[kKeyWarps][kQueries][kWidth + 8];
    float2 highest_and_total[kKeyWarps][kQueries];
  };

 public:
  static constexpr int kSharedBytes = sizeof(Operands) > sizeof(Results) ? sizeof(Operands) : sizeof(Results);

  template <typename Epilogue>
  __forceinline__ void run(const Heads<T, Index>& query, const Heads<T, Index>& key, const Heads<T, Index>& value,
                           const Bias<Index>& bias, const AttentionSizes<Index>& sizes, const Epilogue& epilogue) {
    extern __shared__ __align__(16) char shared[];
    Operands& operands = *reinterpret_cast<Operands*>(shared);
    const uint32_t blocks = max(Index(1), (sizes.queries.longest + kQueries - 1) / kQueries);
    const Index batch = blockIdx.x / blocks / uint32_t(sizes.heads), head = blockIdx.x / blocks % uint32_t(sizes.heads);
    // Last queries first: under a causal mask they have the most to do.
    const Index first_query = Index(blocks - 1 - blockIdx.x % blocks) * kQueries;
    const Index key_head = sizes.key_head(head);
    wait_for_producers();
    release_consumers();
    if (batch >= sizes.batch) return;
    const Tokens<Index> queries = sizes.queries.template at<Config::packed>(batch);
    const Tokens<Index> all_keys = sizes.keys.template at<Config::packed>(batch);
    if (first_query >= queries.count) return;
    const Index keys = Config::causal ? min(all_keys.count, first_query + kQueries) : all_keys.count;
    const Scoring<Config, Index> scoring{bias.of(all_keys.place, head), queries.count, keys};

    float next_biases[kBiasesPerThread];
    const auto fetch = [&](Index first, Step& step) {
      copy_rows<Config::depth>(step.keys, key.of(all_keys.place, key_head), key.token_stride, first, keys);
      copy_rows<Config::width>(step.values, value.of(all_keys.place, key_head), value.token_stride, first, keys);
#pragma unroll
      for (int part = 0; part < kBiasesPerThread; ++part) {
        next_biases[part] = scoring.key_bias(first + part * kThreads + threadIdx.x);
      }
    };
    copy_rows<Config::depth>(operands.queries, query.of(queries.place, head), query.token_stride, first_query,
                             queries.count);
    fetch(0, operands.steps[0]);

    int stage = 0;
    for (Index first = 0; first < keys; first += kKeys) {
      Step& step = operands.steps[stage];
      bool masked = true;
#pragma unroll
      for (int part = 0; part < kBiasesPerThread; ++part) {
        if (part * kThreads + threadIdx.x >= kKeys) break;
        step.bias[part * kThreads + threadIdx.x] = to_base_2(next_biases[part]);
        masked = masked && next_biases[part] <= kMasked;
      }
      await_copies();
      masked = __syncthreads_and(masked);
      const bool more = first + kKeys < keys;
      if (Config::stages == 2 && more) fetch(first + kKeys, operands.steps[stage ^= 1]);
      if (first == 0) load_queries(operands);
      if (first + key_warp() * kWarpKeys < keys && !(masked && outweighs_masked_keys())) {
        attend(step, first + key_warp() * kWarpKeys, first_query, scoring);
      }
      if (Config::stages == 1 && more) {
        __syncthreads();
        fetch(first + kKeys, step);
      }
    }
    await_copies();
    __syncthreads();
    Results& results = *reinterpret_cast<Results*>(shared);
    publish(results);
    __syncthreads();
    finish(results, (queries.first + first_query) * sizes.heads + head, sizes.heads, queries.count - first_query,
           Config::zero_masked_rows || keys == 0, epilogue);
  }

 private:
  static int lane() { return threadIdx.x % 32; }
  static int key_warp() { return threadIdx.x / 32 % kKeyWarps; }
  /// Within the block, the first query of one of this warp's tiles.
  static int tile_start(int tile) { return (threadIdx.x / 32 / kKeyWarps * kTiles + tile) * 16; }

  /// Rows from `end` on, and columns from `Columns` on, become zeros.
  template <int Columns, int Rows, int Pitch>
  __forceinline__ static void copy_rows(T (&tile)[Rows][Pitch], const T* source, Index stride, Index first, Index end) {
    constexpr int kChunk = Config::aligned ? 8 : 1, kChunks = (Pitch - 8) / kChunk;
#pragma unroll(Config::aligned ? 32 : 1)
    for (int base = 0; base < Rows * kChunks; base += kThreads) {
      const int row = (base + threadIdx.x) / kChunks, column = (base + threadIdx.x) % kChunks * kChunk;
      if (Rows * kChunks % kThreads != 0 && row >= Rows) break;
      const bool exists = first + row < end && column < Columns;
      const T* from = source + (exists ? (first + row) * stride + column : 0);
      if constexpr (Config::aligned) {
        start_copy(&tile[row][column], from, exists);
      } else {
        tile[row][column] = exists ? *from : T{0};
      }
    }
  }

  __forceinline__ void load_queries(const Operands& operands) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int slab = 0; slab < kDepth / 16; ++slab) {
        load_matrices<false>(queries_[tile][slab],
                             &operands.queries[tile_start(tile) + lane() % 16][slab * 16 + lane() / 16 * 8]);
      }
    }
  }

  /// Whether masked keys would get a weight of exactly zero in all of this warp's rows.
  __forceinline__ bool outweighs_masked_keys() const {
    bool outweighs = Config::bias == BiasKind::PerKey;
#pragma unroll
    for (const auto& tile : softmax_) outweighs = outweighs && tile.highest(0) > kOpen && tile.highest(1) > kOpen;
    return __all_sync(~0u, outweighs);
  }

  __forceinline__ void attend(const Step& step, Index first_key, Index first_query,
                              const Scoring<Config, Index>& scoring) {
    const int own_keys = key_warp() * kWarpKeys;
    float scores[kTiles][kWarpKeys / 2] = {};
#pragma unroll
    for (int slab = 0; slab < kDepth / 16; ++slab) {
#pragma unroll
      for (int group = 0; group < kWarpKeys / 8; group += 2) {
        uint32_t keys[4];
        load_matrices<false>(
            keys, &step.keys[own_keys + group * 8 + lane() / 16 * 8 + lane() % 8][slab * 16 + lane() / 8 % 2 * 8]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(&scores[tile][4 * group], queries_[tile][slab], keys[0], keys[1]);
          multiply_add<T>(&scores[tile][4 * group + 4], queries_[tile][slab], keys[2], keys[3]);
        }
      }
    }

#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      scoring.apply(scores[tile], &step.bias[own_keys], first_query + tile_start(tile), first_key);
      softmax_[tile].exponentiate(scores[tile], 1);
      softmax_[tile].rescale(sums_[tile]);
    }

#pragma unroll
    for (int slab = 0; slab < kWarpKeys / 16; ++slab) {
      uint32_t weights[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) narrow_slab<T>(weights[tile], scores[tile], slab);
#pragma unroll
      for (int group = 0; group < kWidth / 8; group += 2) {
        uint32_t values[4];
        load_matrices<true>(values, &step.values[own_keys + slab * 16 + lane() % 16][group * 8 + lane() / 16 * 8]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(&sums_[tile][4 * group], weights[tile], values[0], values[1]);
          multiply_add<T>(&sums_[tile][4 * group + 4], weights[tile], values[2], values[3]);
        }
      }
    }
  }

  __forceinline__ void publish(Results& results) const {
#pragma unroll
    for (int row = 0; row < kTiles * 2; ++row) {
      const int query = tile_start(row / 2) + lane() / 4 + row % 2 * 8;
      const float total = softmax_[row / 2].total(row % 2);
      if (lane() % 4 == 0) results.highest_and_total[key_warp()][query] = {softmax_[row / 2].highest(row % 2), total};
#pragma unroll
      for (int group = 0; group < kWidth / 8; ++group) {
        const float* two = &sums_[row / 2][4 * group + row % 2 * 2];
        *reinterpret_cast<float2*>(&results.sums[key_warp()][query][group * 8 + lane() % 4 * 2]) = {two[0], two[1]};
      }
    }
  }

  template <typename Epilogue>
  __forceinline__ static void finish(const Results& results, Index first_row, Index heads, Index queries,
                                     bool zero_if_masked, const Epilogue& epilogue) {
    constexpr int kLanes = Epilogue::width, kPackets = Config::width / kLanes;
#pragma unroll 2
    for (int packet = threadIdx.x; packet < kQueries * kPackets; packet += kThreads) {
      const int query = packet / kPackets, column = packet % kPackets * kLanes;
      if (query >= queries) break;
      float highest = minus_infinity(), total = 0, sums[kLanes] = {};
#pragma unroll
      for (const auto& part : results.highest_and_total) highest = fmaxf(highest, part[query].x);
#pragma unroll
      for (int part = 0; part < kKeyWarps; ++part) {
        const float2 own = results.highest_and_total[part][query];
        const float rescale = kKeyWarps == 1 ? 1.0f : approximate::exp2(own.x - shift_for(highest));
        const auto addend = load<kLanes, false>(&results.sums[part][query][column], true);
        total += own.y * rescale;
        KILN_EACH_LANE sums[lane] += addend[lane] * rescale;
      }
      const float inverse = inverse_total(total, zero_if_masked);
      KILN_EACH_LANE sums[lane] *= inverse;
      const int row = first_row + query * heads;
      epilogue.store(epilogue.constants(column), epilogue.operands(row, column), row, column, sums);
    }
  }

  uint32_t queries_[kTiles][kDepth / 16][4];
  float sums_[kTiles][kWidth / 2] = {};
  RunningSoftmax softmax_[kTiles];
};

}  // namespace kiln

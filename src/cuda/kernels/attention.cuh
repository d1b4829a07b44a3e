// Attention in one pass over the keys, with a running softmax, on the mma.sync tensor cores of sm_80 and later.
#pragma once

#include "arithmetic.cuh"

namespace kiln {

/// [batch, tokens, heads, features], with contiguous features.
template <typename T, typename Index>
struct Heads {
  const T* data;
  Index batch_stride, token_stride, head_stride;

  const T* of(Index batch, Index head) const { return data + batch * batch_stride + head * head_stride; }
};

template <typename Index>
struct Bias {
  const float* data;
  Index batch_stride, head_stride, query_stride, key_stride;
};

template <typename Index>
struct AttentionSizes {
  Index batch, queries, keys, heads, key_heads;
};

enum class BiasKind { None, PerKey, Full };

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kLowest = -3.40282347e38f;

__forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

/// Scores are kept in base 2. A finite mask constant must stay finite, or a row of them would turn into NaN.
__forceinline__ float to_base_2(float bias) {
  return bias < kLowest / 2 && bias != minus_infinity() ? kLowest : bias * kLog2E;
}

/// What is subtracted before exponentiation. A row that has seen only minus infinity must give zeros.
__forceinline__ float shift_for(float highest) { return highest == minus_infinity() ? 0.0f : highest; }

template <bool Transposed>
__forceinline__ void load_matrices(uint32_t (&matrices)[4], const void* row) {
  const uint32_t address = __cvta_generic_to_shared(row);
#define KILN_LDMATRIX(layout)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) \
               : "r"(address))
  if constexpr (Transposed) {
    KILN_LDMATRIX(".trans");
  } else {
    KILN_LDMATRIX("");
  }
}

/// sums[16 x 8] += left[16 x 16] . right[16 x 8]
template <typename T>
__forceinline__ void multiply_add(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                                  uint32_t right_high) {
#define KILN_MMA(type)                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high))
  if constexpr (kIsSame<T, Half>) {
    KILN_MMA("f16");
  } else {
    KILN_MMA("bf16");
  }
}

/// A block takes `query_warps * 16 * tiles` queries of one head. Its `key_warps` share out each step's keys, which
/// shortens the critical path when there are few queries, and their results are merged at the end.
///
/// Config has: Element, depth, width, tiles, query_warps, key_warps, warp_keys, stages (1 or 2), aligned (rows can be
/// copied 16 bytes at a time), bias, causal, zero_masked_rows and scale().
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
    const uint32_t blocks = max(Index(1), (sizes.queries + kQueries - 1) / kQueries);
    const Index batch = blockIdx.x / blocks / uint32_t(sizes.heads), head = blockIdx.x / blocks % uint32_t(sizes.heads);
    // Last queries first: under a causal mask they have the most to do.
    const Index first_query = Index(blocks - 1 - blockIdx.x % blocks) * kQueries;
    const Index key_head = head / (sizes.heads / sizes.key_heads);
    const Index keys = Config::causal ? min(sizes.keys, first_query + kQueries) : sizes.keys;
    const float* biases = bias.data + batch * bias.batch_stride + head * bias.head_stride;
    wait_for_producers();
    release_consumers();
    if (batch >= sizes.batch) return;

    float next_biases[kBiasesPerThread];
    const auto fetch = [&](Index first, Step& step) {
      copy_rows<Config::depth>(step.keys, key.of(batch, key_head), key.token_stride, first, keys);
      copy_rows<Config::width>(step.values, value.of(batch, key_head), value.token_stride, first, keys);
#pragma unroll
      for (int part = 0; part < kBiasesPerThread; ++part) {
        const Index place = first + part * kThreads + threadIdx.x;
        next_biases[part] = place >= keys                      ? minus_infinity()
                            : Config::bias == BiasKind::PerKey ? biases[place * bias.key_stride]
                                                               : 0.0f;
      }
    };
    copy_rows<Config::depth>(operands.queries, query.of(batch, head), query.token_stride, first_query, sizes.queries);
    fetch(0, operands.steps[0]);

    int stage = 0;
    for (Index first = 0; first < keys; first += kKeys) {
      Step& step = operands.steps[stage];
      bool masked = true;
#pragma unroll
      for (int part = 0; part < kBiasesPerThread; ++part) {
        if (part * kThreads + threadIdx.x >= kKeys) break;
        step.bias[part * kThreads + threadIdx.x] = to_base_2(next_biases[part]);
        masked = masked && next_biases[part] < -1e30f;
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
      masked = __syncthreads_and(masked);
      const bool more = first + kKeys < keys;
      if (Config::stages == 2 && more) fetch(first + kKeys, operands.steps[stage ^= 1]);
      if (first == 0) load_queries(operands);
      if (first + key_warp() * kWarpKeys < keys && !(masked && outweighs_masked_keys())) {
        attend(step, first + key_warp() * kWarpKeys, first_query, biases, bias, sizes);
      }
      if (Config::stages == 1 && more) {
        __syncthreads();
        fetch(first + kKeys, step);
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    Results& results = *reinterpret_cast<Results*>(shared);
    publish(results);
    __syncthreads();
    finish(results, (batch * sizes.queries + first_query) * sizes.heads + head, sizes.queries - first_query, sizes,
           epilogue);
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
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                         uint32_t(__cvta_generic_to_shared(&tile[row][column]))),
                     "l"(from), "r"(exists ? 16 : 0)
                     : "memory");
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
    for (const auto& tile : rows_) outweighs = outweighs && tile[0].highest > -1e20f && tile[1].highest > -1e20f;
    return __all_sync(~0u, outweighs);
  }

  /// A thread holds rows lane / 4 and lane / 4 + 8 of each tile, and two neighbouring columns of each group of eight.
  __forceinline__ void attend(const Step& step, Index first_key, Index first_query, const float* biases,
                              const Bias<Index>& bias, const AttentionSizes<Index>& sizes) {
    const int own_keys = key_warp() * kWarpKeys;
    float scores[kTiles][kWarpKeys / 8][4] = {};
#pragma unroll
    for (int slab = 0; slab < kDepth / 16; ++slab) {
#pragma unroll
      for (int group = 0; group < kWarpKeys / 8; group += 2) {
        uint32_t keys[4];
        load_matrices<false>(
            keys, &step.keys[own_keys + group * 8 + lane() / 16 * 8 + lane() % 8][slab * 16 + lane() / 8 % 2 * 8]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(scores[tile][group], queries_[tile][slab], keys[0], keys[1]);
          multiply_add<T>(scores[tile][group + 1], queries_[tile][slab], keys[2], keys[3]);
        }
      }
    }

#pragma unroll
    for (int group = 0; group < kWarpKeys / 8; ++group) {
      const int column = group * 8 + lane() % 4 * 2;
      const float2 key_bias = *reinterpret_cast<const float2*>(&step.bias[own_keys + column]);
#pragma unroll
      for (int element = 0; element < kTiles * 4; ++element) {
        float& score = scores[element / 4][group][element % 4];
        const Index query = first_query + tile_start(element / 4) + lane() / 4 + element / 2 % 2 * 8;
        const Index key = first_key + column + element % 2;
        score = score * (Config::scale() * kLog2E) + (element % 2 == 0 ? key_bias.x : key_bias.y);
        if (Config::bias == BiasKind::Full && query < sizes.queries && key < sizes.keys) {
          score += to_base_2(biases[query * bias.query_stride + key * bias.key_stride]);
        }
        if (Config::causal && key > query) score = minus_infinity();
      }
    }

#pragma unroll
    for (int row = 0; row < kTiles * 2; ++row)
      exponentiate(scores[row / 2], sums_[row / 2], rows_[row / 2][row % 2], row % 2 * 2);

#pragma unroll
    for (int slab = 0; slab < kWarpKeys / 16; ++slab) {
      uint32_t weights[kTiles][4];
#pragma unroll
      for (int pair = 0; pair < kTiles * 4; ++pair) {
        const float* two = &scores[pair / 4][slab * 2 + pair / 2 % 2][pair % 2 * 2];
        weights[pair / 4][pair % 4] = narrow_pair<T>(two[0], two[1]);
      }
#pragma unroll
      for (int group = 0; group < kWidth / 8; group += 2) {
        uint32_t values[4];
        load_matrices<true>(values, &step.values[own_keys + slab * 16 + lane() % 16][group * 8 + lane() / 16 * 8]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(sums_[tile][group], weights[tile], values[0], values[1]);
          multiply_add<T>(sums_[tile][group + 1], weights[tile], values[2], values[3]);
        }
      }
    }
  }

  struct Row {
    float highest = minus_infinity();
    float total = 0;  ///< This thread's part.
  };

  /// Turns one row's scores, at `place` and `place + 1` of each group, into weights, and rescales what came before.
  __forceinline__ static void exponentiate(float (&scores)[kWarpKeys / 8][4], float (&sums)[kWidth / 8][4], Row& row,
                                           int place) {
    float highest = row.highest;
#pragma unroll
    for (const auto& group : scores) highest = fmaxf(highest, fmaxf(group[place], group[place + 1]));
    highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 1));
    highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 2));
    const float shift = shift_for(highest), rescale = approximate::exp2(row.highest - shift);
    row = {highest, row.total * rescale};
#pragma unroll
    for (auto& group : scores) {
      group[place] = approximate::exp2(group[place] - shift);
      group[place + 1] = approximate::exp2(group[place + 1] - shift);
      row.total += group[place] + group[place + 1];
    }
#pragma unroll
    for (auto& group : sums) {
      group[place] *= rescale;
      group[place + 1] *= rescale;
    }
  }

  __forceinline__ void publish(Results& results) const {
#pragma unroll
    for (int row = 0; row < kTiles * 2; ++row) {
      const int query = tile_start(row / 2) + lane() / 4 + row % 2 * 8;
      float total = rows_[row / 2][row % 2].total;
      total += __shfl_xor_sync(~0u, total, 1);
      total += __shfl_xor_sync(~0u, total, 2);
      if (lane() % 4 == 0) results.highest_and_total[key_warp()][query] = {rows_[row / 2][row % 2].highest, total};
#pragma unroll
      for (int group = 0; group < kWidth / 8; ++group) {
        const float* two = &sums_[row / 2][group][row % 2 * 2];
        *reinterpret_cast<float2*>(&results.sums[key_warp()][query][group * 8 + lane() % 4 * 2]) = {two[0], two[1]};
      }
    }
  }

  template <typename Epilogue>
  __forceinline__ static void finish(const Results& results, Index first_row, Index queries,
                                     const AttentionSizes<Index>& sizes, const Epilogue& epilogue) {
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
      const float inverse =
          total == 0 && (Config::zero_masked_rows || sizes.keys == 0) ? 0.0f : approximate::divide(1.0f, total);
      KILN_EACH_LANE sums[lane] *= inverse;
      const int row = first_row + query * sizes.heads;
      epilogue.store(epilogue.constants(column), epilogue.operands(row, column), row, column, sums);
    }
  }

  uint32_t queries_[kTiles][kDepth / 16][4];
  float sums_[kTiles][kWidth / 8][4] = {};
  Row rows_[kTiles][2];
};

}  // namespace kiln

// What the attention kernels share: where sequences lie, how scores are biased, and the running softmax.
//
// Both mma.sync and wgmma leave a tile of 16 rows spread over a warp in the same way: lane l holds row l / 4 + 8 h and
// column 8 j + 2 (l % 4) + e as its element 4 j + 2 h + e.
//
// A Config has: Element, depth, width, bias, causal, zero_masked_rows, packed and scale().
#pragma once

#include "arithmetic.cuh"

namespace kiln {

enum class BiasKind { None, PerKey, Full };

template <typename Index>
struct Bias {
  const float* data;
  Index batch_stride, head_stride, query_stride, key_stride;

  Bias of(Index batch, Index head) const {
    return {data + batch * batch_stride + head * head_stride, 0, 0, query_stride, key_stride};
  }
};

/// The queries or the keys of one sequence.
template <typename Index>
struct Tokens {
  Index place;  ///< What an operand's batch stride is multiplied by. For packed sequences, that is its token stride.
  Index first;  ///< Among the tokens of all sequences.
  Index count;
};

template <typename Index>
struct Sequences {
  Index longest;
  const int32_t* starts;  ///< Only if they are packed.

  /// Whatever `starts` holds, the tokens lie within batch * longest.
  template <bool Packed>
  Tokens<Index> at(Index batch) const {
    if constexpr (!Packed) return {batch, batch * longest, longest};
    const Index start = starts[batch], first = max(Index(0), min(start, batch * longest));
    return {first, first, max(Index(0), min(starts[batch + 1] - start, longest))};
  }
};

template <typename Index>
struct AttentionSizes {
  Index batch, heads, key_heads;
  Sequences<Index> queries, keys;

  Index key_head(Index head) const { return uint32_t(head) / (uint32_t(heads) / uint32_t(key_heads)); }
};

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kLowest = -3.40282347e38f;
/// A key whose bias is at most kMasked has a weight of exactly zero beside one whose score is above kOpen.
inline constexpr float kMasked = -1e9f, kOpen = -1e8f;

__forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

/// Scores are kept in base 2. A finite mask constant must stay finite, or a row of them would turn into NaN.
__forceinline__ float to_base_2(float bias) {
  return bias < kLowest / 2 && bias != minus_infinity() ? kLowest : bias * kLog2E;
}

/// What is subtracted before exponentiation. A row that has seen only minus infinity must give zeros.
__forceinline__ float shift_for(float highest) { return highest == minus_infinity() ? 0.0f : highest; }

/// One head's scores in one sequence.
template <typename Config, typename Index>
struct Scoring {
  Bias<Index> bias;
  Index queries, keys;

  /// What every query adds to its score for a key, which may lie past the end.
  __forceinline__ float key_bias(Index key) const {
    if (key >= keys) return minus_infinity();
    return Config::bias == BiasKind::PerKey ? bias.data[key * bias.key_stride] : 0.0f;
  }

  /// Turns a tile's products into scores. `key_biases` holds the tile's key_bias() in base 2.
  template <int Count>
  __forceinline__ void apply(float (&tile)[Count], const float* key_biases, Index first_query, Index first_key) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int group = 0; group < Count / 4; ++group) {
      const int column = group * 8 + lane % 4 * 2;
      const float2 pair = *reinterpret_cast<const float2*>(key_biases + column);
#pragma unroll
      for (int element = 0; element < 4; ++element) {
        float& score = tile[group * 4 + element];
        const Index query = first_query + lane / 4 + element / 2 * 8, key = first_key + column + element % 2;
        score = score * (Config::scale() * kLog2E) + (element % 2 == 0 ? pair.x : pair.y);
        if (Config::bias == BiasKind::Full && query < queries && key < keys) {
          score += to_base_2(bias.data[query * bias.query_stride + key * bias.key_stride]);
        }
        if (Config::causal && key > query) score = minus_infinity();
      }
    }
  }
};

/// The state of a softmax over a thread's two rows of a tile, whose keys come a step at a time.
class RunningSoftmax {
 public:
  /// Turns scores into weights. The scores are yet to be multiplied by `factor`, which is positive. It must be 1 for
  /// biased scores: a mask constant times anything else is rounded by more than an exponent can hold.
  template <int Count>
  __forceinline__ void exponentiate(float (&tile)[Count], float factor) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = fmaxf(tile[2 * row], tile[2 * row + 1]);
#pragma unroll
      for (int at = 4 + 2 * row; at < Count; at += 4) highest = fmaxf(highest, fmaxf(tile[at], tile[at + 1]));
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 2));
      highest = fmaxf(highest * factor, highest_[row]);
      const float shift = shift_for(highest);
      decay_[row] = approximate::exp2(highest_[row] - shift);
      highest_[row] = highest;
      total_[row] *= decay_[row];
#pragma unroll
      for (int at = 2 * row; at < Count; at += 4) {
        tile[at] = approximate::exp2(fmaf(tile[at], factor, -shift));
        tile[at + 1] = approximate::exp2(fmaf(tile[at + 1], factor, -shift));
        total_[row] += tile[at] + tile[at + 1];
      }
    }
  }

  /// Brings sums over the earlier steps to the scale of the last one's weights.
  template <int Count>
  __forceinline__ void rescale(float (&sums)[Count]) const {
#pragma unroll
    for (int at = 0; at < Count; ++at) sums[at] *= decay_[at / 2 % 2];
  }

  float highest(int row) const { return highest_[row]; }
  __forceinline__ float total(int row) const {
    const float half = total_[row] + __shfl_xor_sync(~0u, total_[row], 1);
    return half + __shfl_xor_sync(~0u, half, 2);
  }

 private:
  float highest_[2] = {minus_infinity(), minus_infinity()};
  float total_[2] = {};  // This thread's part.
  float decay_[2];
};

/// What a row's sums are multiplied by at the end.
__forceinline__ float inverse_total(float total, bool zero_if_masked) {
  return total == 0 && zero_if_masked ? 0.0f : approximate::divide(1.0f, total);
}

/// Sixteen columns of a tile, as the left operand of the next product.
template <typename T, int Count>
__forceinline__ void narrow_slab(uint32_t (&operand)[4], const float (&tile)[Count], int slab) {
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    operand[pair] = narrow_pair<T>(tile[slab * 8 + pair * 2], tile[slab * 8 + pair * 2 + 1]);
  }
}

}  // namespace kiln

#include "cpu/attention.h"

#include <algorithm>
#include <array>

#include "cpu/panels.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kBlockQueries = 24;
/// A key whose bias lies this far below the highest has no weight.
constexpr float kMaskingScore = -1e9;

/// The axes of the query, key and value.
enum : uint8_t { kBatch, kTokens, kHeads, kDepth };

/// The tokens of one head of one sequence.
struct Tokens {
  float* data;
  int64_t count, stride;

  float* at(int64_t token) const { return data + token * stride; }
};

/// Where an operand's sequences lie: one in each entry of the batch, or else end to end.
struct Operand {
  BoundArray array;
  std::optional<BoundArray> starts;

  int64_t sequences() const { return starts ? starts->shape[0] - 1 : array.shape[kBatch]; }
  int64_t first_token(const Frame& frame, int64_t sequence) const {
    return starts ? starts->data<int32_t>(frame)[sequence] : 0;
  }
  /// Several of the `heads` may share one of the operand's.
  Tokens tokens(const Frame& frame, int64_t sequence, int64_t head, int64_t heads) const {
    const int64_t first = first_token(frame, sequence);
    const Integers& strides = array.strides;
    return {array.data<float>(frame) + (starts ? first * strides[kTokens] : sequence * strides[kBatch]) +
                head / (heads / array.shape[kHeads]) * strides[kHeads],
            starts ? first_token(frame, sequence + 1) - first : array.shape[kTokens], strides[kTokens]};
  }
};

/// A job packs one head's keys and values, and takes some of its queries through them.
struct BoundAttention {
  Isa isa;
  Operand query, key, value, result;
  std::optional<BoundArray> bias;
  float scale;
  bool causal, zero_masked_rows;

  int64_t heads() const { return query.array.shape[kHeads]; }

  void operator()(const Frame& frame) const {
    const int64_t sequences = query.sequences(), parts = ceil_divide(3 * thread_count(), sequences * heads());
    const int64_t queries = query.array.shape[kBatch] * query.array.shape[kTokens] + 16 * sequences;
    const int64_t keys = ceil_divide(key.array.shape[kBatch] * key.array.shape[kTokens], sequences);
    const int64_t work = heads() * queries * keys * (key.array.shape[kDepth] + value.array.shape[kDepth]) / 16;
    parallel_for(sequences * heads() * parts, work, [&](int64_t job) {
      const int64_t sequence = job / parts / heads(), head = job / parts % heads();
      const int64_t count = query.tokens(frame, sequence, head, heads()).count;
      const int64_t length = round_up(ceil_divide(count, parts), kBlockQueries), first = job % parts * length;
      if (first < count) run(frame, sequence, head, first, std::min(count, first + length));
    });
  }

  void run(const Frame& frame, int64_t sequence, int64_t head, int64_t begin, int64_t end) const {
    static thread_local Workspace workspace;
    const MultiplyKernels& kernels = multiply_kernels(isa);
    const MapKernel scale_rows = map_kernels(isa).of(Op::Multiply);
    const auto tokens_of = [&](const Operand& operand) { return operand.tokens(frame, sequence, head, heads()); };
    const Tokens queries = tokens_of(query), keys = tokens_of(key), values = tokens_of(value),
                 results = tokens_of(result);
    const float* offsets = bias_of(frame, sequence, head);
    const int64_t length = causal ? std::min(end, keys.count) : unmasked_length(offsets, keys.count);
    const int64_t depth = key.array.shape[kDepth], width = value.array.shape[kDepth];
    const int64_t score_stride = round_up(length, 32) + 16;
    const Panels key_panels(isa, depth, length);
    const Panels value_panels(isa, length, width);
    float* packed_keys =
        workspace.reserve<float>(key_panels.size() + value_panels.size() + 2 * kBlockQueries * score_stride);
    float* packed_values = packed_keys + key_panels.size();
    float* scores = packed_values + value_panels.size();
    float* spare = scores + kBlockQueries * score_stride;
    key_panels.pack({keys.data, key.array.strides[kDepth], keys.stride}, packed_keys);
    value_panels.pack({values.data, values.stride, value.array.strides[kDepth]}, packed_values);

    for (int64_t first = begin; first < end; first += kBlockQueries) {
      const int64_t rows = std::min(kBlockQueries, end - first);
      const int64_t seen = causal ? std::min(first + rows, length) : length;
      for (int64_t panel = 0; panel < key_panels.count() && key_panels.first_column(panel) < seen; ++panel) {
        kernels.multiply({rows, key_panels.columns(panel), depth, queries.at(first), queries.stride,
                          packed_keys + key_panels.offset(panel), scores + key_panels.first_column(panel),
                          score_stride});
      }
      std::array<float, kBlockQueries> shares;
      const auto [lines, line_stride] = bias_rows(offsets, {first, rows, 0, seen}, spare);
      kernels.exponentiate({scores, rows, seen, score_stride, causal ? first + 1 : seen, scale, lines, line_stride,
                            zero_masked_rows, shares.data()});
      const Block mixed{results.at(first), results.stride};
      for (int64_t panel = 0; panel < value_panels.count(); ++panel) {
        kernels.multiply({rows, value_panels.columns(panel), seen, scores, score_stride,
                          packed_values + value_panels.offset(panel),
                          results.at(first) + value_panels.first_column(panel), results.stride});
      }
      scale_rows(mixed, std::array{mixed, Block{shares.data(), 1, true}}.data(), rows, width);
      if (head + 1 < heads()) prefetch(frame, sequence, head + 1, first, rows);
    }
  }

  /// A head's tokens lie too far apart for the processor to see them coming.
  void prefetch(const Frame& frame, int64_t sequence, int64_t head, int64_t first, int64_t rows) const {
    for (const Operand* operand : {&query, &key, &value, &result}) {
      const Tokens tokens = operand->tokens(frame, sequence, head, heads());
      for (int64_t token = first; token < std::min(first + rows, tokens.count); ++token) {
        for (int64_t k = 0; k < operand->array.shape[kDepth]; k += 16) __builtin_prefetch(tokens.at(token) + k, 0, 2);
      }
    }
  }

  const float* bias_of(const Frame& frame, int64_t sequence, int64_t head) const {
    if (!bias) return nullptr;
    const Integers& strides = bias->strides;
    return bias->data<float>(frame) + sequence * strides[0] + head * strides[1] +
           key.first_token(frame, sequence) * strides[3];
  }

  /// Leaves out the keys at the end that a mask hides from all queries alike.
  int64_t unmasked_length(const float* offsets, int64_t keys) const {
    if (!bias || bias->strides[2] != 0 || bias->strides[3] != 1) return keys;
    const float highest = *std::max_element(offsets, offsets + keys);
    while (offsets[keys - 1] - highest <= kMaskingScore) --keys;
    return keys;
  }

  /// The first row, with consecutive keys, and the stride. That may take a copy into `spare`.
  std::pair<const float*, int64_t> bias_rows(const float* offsets, const Tile& part, float* spare) const {
    if (!bias) return {};
    const Integers& strides = bias->strides;
    const float* start = offsets + part.row * strides[2];
    if (strides[3] == 1) return {start, strides[2]};
    BlockCopy{sizeof(float), part.rows, part.columns, part.columns, 1, strides[2], strides[3]}(spare, start);
    return {spare, part.columns};
  }
};

}  // namespace

void add_attention(Builder& builder, const Node& node) {
  const Array query = builder.lines(node.input(0), DType::F32);
  const Array key = builder.view(node.input(1), DType::F32);
  const Array value = builder.view(node.input(2), DType::F32);
  std::optional<Array> bias;
  if (node.inputs().size() > 3) {
    const Shape scores{query.shape[kBatch], query.shape[kHeads], query.shape[kTokens], key.shape[kTokens]};
    bias = builder.view(node.input(3), DType::F32).repeated_over(scores);
  }
  std::optional<Array> query_starts, key_starts;
  if (node.inputs().size() > 4) {
    query_starts = builder.dense(node.input(4), DType::I32);
    key_starts = builder.dense(node.input(5), DType::I32);
  }
  const Array result = builder.define(node.output(), DType::F32);
  const Attributes& attributes = node.attributes();
  builder.set_method("attention");
  builder.add(node.output().count(), [=, &attributes, isa = builder.settings().isa](const Bindings& sizes) {
    const auto bound = [&](const std::optional<Array>& array) {
      return array ? std::optional(array->at(sizes)) : std::nullopt;
    };
    return BoundAttention{isa,
                          {query.at(sizes), bound(query_starts)},
                          {key.at(sizes), bound(key_starts)},
                          {value.at(sizes), bound(key_starts)},
                          {result.at(sizes), bound(query_starts)},
                          bound(bias),
                          static_cast<float>(attributes.real("scale")),
                          attributes.integer("causal") != 0,
                          attributes.integer("zero_masked_rows") != 0};
  });
}

}  // namespace kiln::cpu

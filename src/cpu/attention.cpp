#include "cpu/attention.h"

#include <algorithm>
#include <array>

#include "cpu/panels.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kBlockQueries = 24;

/// The axes of the query, key and value.
enum : uint8_t { kBatch, kTokens, kHeads, kDepth };

/// A job packs one head's keys and values, and takes some of its queries through them.
struct BoundAttention {
  Isa isa;
  const MultiplyKernels& kernels;
  MapKernel scale_rows;
  BoundArray query, key, value, result;
  std::optional<BoundArray> bias;
  float scale;
  bool causal, zero_masked_rows;

  void operator()(const Frame& frame) const {
    const int64_t heads = query.shape[kBatch] * query.shape[kHeads];
    const int64_t queries = query.shape[kTokens];
    const int64_t part_queries = round_up(ceil_divide(queries, ceil_divide(3 * thread_count(), heads)), kBlockQueries);
    const int64_t parts = ceil_divide(queries, part_queries);
    const int64_t work =
        heads * (queries + 16) * key.shape[kTokens] * (key.shape[kDepth] + value.shape[kDepth]) / kernels.lanes;
    parallel_for(heads * parts, work, [&](int64_t job) {
      const int64_t first = job % parts * part_queries;
      run(frame, job / parts / query.shape[kHeads], job / parts % query.shape[kHeads], first,
          std::min(queries, first + part_queries));
    });
  }

  void run(const Frame& frame, int64_t sample, int64_t head, int64_t begin, int64_t end) const {
    static thread_local Workspace workspace;
    const auto start_of = [&](const BoundArray& array) { return head_of(array, frame, sample, head); };
    const int64_t keys = causal ? std::min(end, key.shape[kTokens]) : key.shape[kTokens];
    const int64_t score_stride = round_up(keys, 32) + 16;
    const Panels key_panels(isa, key.shape[kDepth], keys);
    const Panels value_panels(isa, keys, value.shape[kDepth]);
    float* packed_keys =
        workspace.reserve<float>(key_panels.size() + value_panels.size() + 2 * kBlockQueries * score_stride);
    float* packed_values = packed_keys + key_panels.size();
    float* scores = packed_values + value_panels.size();
    float* spare = scores + kBlockQueries * score_stride;
    key_panels.pack({start_of(key), key.strides[kDepth], key.strides[kTokens]}, packed_keys);
    value_panels.pack({start_of(value), value.strides[kTokens], value.strides[kDepth]}, packed_values);

    for (int64_t first = begin; first < end; first += kBlockQueries) {
      const int64_t rows = std::min(kBlockQueries, end - first);
      const int64_t seen = causal ? std::min(first + rows, keys) : keys;
      for (int64_t panel = 0; key_panels.first_column(panel) < seen; ++panel) {
        kernels.multiply({rows, key_panels.columns(panel), key.shape[kDepth],
                          start_of(query) + first * query.strides[kTokens], query.strides[kTokens],
                          packed_keys + key_panels.offset(panel), scores + key_panels.first_column(panel),
                          score_stride});
      }
      std::array<float, kBlockQueries> shares;
      const Block offsets = bias_rows(frame, sample, head, {first, rows, 0, seen}, spare);
      kernels.exponentiate({scores, rows, seen, score_stride, causal ? first + 1 : seen, scale,
                            static_cast<float*>(offsets.data), offsets.stride, zero_masked_rows, shares.data()});
      const Block mixed{start_of(result) + first * result.strides[kTokens], result.strides[kTokens]};
      for (int64_t panel = 0; panel < value_panels.count(); ++panel) {
        kernels.multiply({rows, value_panels.columns(panel), seen, scores, score_stride,
                          packed_values + value_panels.offset(panel),
                          static_cast<float*>(mixed.data) + value_panels.first_column(panel), mixed.stride});
      }
      scale_rows(mixed, std::array{mixed, Block{shares.data(), 1, true}}.data(), rows, value.shape[kDepth]);
      prefetch_next_head(frame, sample, head, first, rows);
    }
  }

  /// A head's tokens lie too far apart for the processor to see them coming.
  void prefetch_next_head(const Frame& frame, int64_t sample, int64_t head, int64_t first, int64_t rows) const {
    if (head + 1 == query.shape[kHeads]) return;
    for (const BoundArray* array : {&query, &key, &value, &result}) {
      const float* start = head_of(*array, frame, sample, head + 1);
      for (int64_t token = first; token < std::min(first + rows, array->shape[kTokens]); ++token) {
        for (int64_t k = 0; k < array->shape[kDepth]; k += 16)
          __builtin_prefetch(start + token * array->strides[kTokens] + k, 0, 2);
      }
    }
  }

  float* head_of(const BoundArray& array, const Frame& frame, int64_t sample, int64_t head) const {
    const int64_t own_head = head / (query.shape[kHeads] / array.shape[kHeads]);
    return array.data<float>(frame) + sample * array.strides[kBatch] + own_head * array.strides[kHeads];
  }

  /// With consecutive keys, which may take a copy into `spare`.
  Block bias_rows(const Frame& frame, int64_t sample, int64_t head, const Tile& part, float* spare) const {
    if (!bias) return {};
    const Integers& strides = bias->strides;
    float* start = bias->data<float>(frame) + sample * strides[0] + head * strides[1] + part.row * strides[2];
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
  const Array result = builder.define(node.output(), DType::F32);
  const Isa isa = builder.settings().isa;
  const MapKernel scale_rows = map_kernels(isa).of(Op::Multiply);
  const Attributes& attributes = node.attributes();
  builder.set_method("attention");
  builder.add(node.output().count(), [=, &attributes](const Bindings& sizes) {
    return BoundAttention{isa,
                          multiply_kernels(isa),
                          scale_rows,
                          query.at(sizes),
                          key.at(sizes),
                          value.at(sizes),
                          result.at(sizes),
                          bias ? std::optional(bias->at(sizes)) : std::nullopt,
                          static_cast<float>(attributes.real("scale")),
                          attributes.integer("causal") != 0,
                          attributes.integer("zero_masked_rows") != 0};
  });
}

}  // namespace kiln::cpu

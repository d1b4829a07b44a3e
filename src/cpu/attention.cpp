#include "cpu/attention.h"

#include <algorithm>

#include "cpu/panels.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kBlockQueries = 24;

/// The axes of the query, key and value.
enum : uint8_t { kBatch, kTokens, kHeads, kDepth };

/// A job packs one head's keys and values, and takes some of its queries through them.
struct BoundAttention {
  const MultiplyKernels& kernels;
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
    const auto start_of = [&](const BoundArray& array) {
      const int64_t own_head = head / (query.shape[kHeads] / array.shape[kHeads]);
      return array.data<float>(frame) + sample * array.strides[kBatch] + own_head * array.strides[kHeads];
    };
    const int64_t keys = causal ? std::min(end, key.shape[kTokens]) : key.shape[kTokens];
    const int64_t score_stride = round_up(keys, 32) + 16;
    const Panels key_panels(kernels, key.shape[kDepth], keys);
    const Panels value_panels(kernels, keys, value.shape[kDepth]);
    float* packed_keys =
        workspace.reserve<float>(key_panels.size() + value_panels.size() + (kBlockQueries + 1) * score_stride);
    float* packed_values = packed_keys + key_panels.size();
    float* scores = packed_values + value_panels.size();
    float* spare = scores + kBlockQueries * score_stride;
    key_panels.pack(start_of(key), key.strides[kDepth], key.strides[kTokens], packed_keys);
    value_panels.pack(start_of(value), value.strides[kTokens], value.strides[kDepth], packed_values);

    for (int64_t first = begin; first < end; first += kBlockQueries) {
      const int64_t rows = std::min(kBlockQueries, end - first);
      const int64_t seen = causal ? std::min(first + rows, keys) : keys;
      for (int64_t panel = 0; key_panels.first_column(panel) < seen; ++panel) {
        kernels.multiply({rows, key_panels.columns(panel), key.shape[kDepth],
                          start_of(query) + first * query.strides[kTokens], query.strides[kTokens],
                          packed_keys + key_panels.offset(panel), scores + key_panels.first_column(panel),
                          score_stride});
      }
      for (int64_t row = 0; row < rows; ++row) {
        kernels.softmax({scores + row * score_stride, bias_row(frame, sample, head, first + row, seen, spare),
                         causal ? std::min(first + row + 1, seen) : seen, seen, scale, zero_masked_rows});
      }
      for (int64_t panel = 0; panel < value_panels.count(); ++panel) {
        kernels.multiply({rows, value_panels.columns(panel), seen, scores, score_stride,
                          packed_values + value_panels.offset(panel),
                          start_of(result) + first * result.strides[kTokens] + value_panels.first_column(panel),
                          result.strides[kTokens]});
      }
    }
  }

  /// Consecutive, which may take a copy into `spare`.
  const float* bias_row(const Frame& frame, int64_t sample, int64_t head, int64_t row, int64_t keys,
                        float* spare) const {
    if (!bias) return nullptr;
    const Integers& strides = bias->strides;
    const float* start = bias->data<float>(frame) + sample * strides[0] + head * strides[1] + row * strides[2];
    if (strides[3] == 1) return start;
    BlockCopy{sizeof(float), 1, keys, 0, 1, 0, strides[3]}(spare, start);
    return spare;
  }
};

}  // namespace

void add_attention(Builder& builder, const Node& node) {
  const bool is_query_packed = view_of(node.input(0)).strides.back() == 1;
  const Array query =
      is_query_packed ? builder.view(node.input(0), DType::F32) : builder.dense(node.input(0), DType::F32);
  const Array key = builder.view(node.input(1), DType::F32);
  const Array value = builder.view(node.input(2), DType::F32);
  std::optional<Array> bias;
  if (node.inputs().size() > 3) {
    bias = builder.view(node.input(3), DType::F32);
    for (size_t axis = 0; axis < bias->shape.size(); ++axis) {
      if (bias->shape[axis] == 1) bias->strides[axis] = 0;
    }
  }
  const Array result = builder.define(node.output(), DType::F32);
  const MultiplyKernels& kernels = multiply_kernels(builder.settings().isa);
  const Attributes& attributes = node.attributes();
  builder.set_method("attention");
  builder.add(node.output().count(), [=, &kernels, &attributes](const Bindings& sizes) {
    return BoundAttention{kernels,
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

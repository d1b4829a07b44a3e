// The C++20 form of tensorflow.h, whose comments are the reference.
#pragma once

#include <tensorkiln/tensorflow.h>

#include <string_view>
#include <tensorkiln/tensorkiln.hpp>

namespace kiln {
inline namespace v1 {

class ConvertedGraphDef {
 public:
  ConvertedGraphDef(const kiln_graph_def& graph, const kiln_conversion_options& options) {
    kiln_conversion* conversion = nullptr;
    check(kiln_convert_graph_def(&graph, &options, &conversion));
    handle_.reset(conversion);
  }

  std::string_view bytes() const { return {static_cast<const char*>(handle_->bytes), handle_->size}; }
  std::span<const kiln_converted_engine> engines() const { return {handle_->engines, handle_->engine_count}; }
  std::span<const kiln_converted_node> nodes() const { return {handle_->nodes, handle_->node_count}; }

 private:
  std::unique_ptr<kiln_conversion, void (*)(kiln_conversion*)> handle_{nullptr, kiln_conversion_free};
};

inline ConvertedGraphDef convert_graph_def(std::string_view graph_def, const std::vector<const char*>& outputs,
                                           const kiln_conversion_options& options) {
  return {
      {.bytes = graph_def.data(), .size = graph_def.size(), .outputs = outputs.data(), .output_count = outputs.size()},
      options};
}

}  // namespace v1
}  // namespace kiln

#include <tensorkiln/tensorflow.h>

#include "api/handles.h"
#include "api/segmenting.h"
#include "compiler/graph_def_conversion.h"

namespace kiln {
namespace {

/// A conversion, spelled out in C structs.
class Conversion : public kiln_conversion {
 public:
  explicit Conversion(GraphDefConversion result) : result_(std::move(result)) {
    for (const auto& [name, path, inputs] : result_.engines) {
      std::vector<const char*>& names = input_names_.emplace_back();
      for (const std::string& input : inputs) names.push_back(input.c_str());
      engines_.push_back({name.c_str(), path.c_str(), names.data(), names.size()});
    }
    for (const auto& [name, op, engine, reason] : result_.nodes) {
      nodes_.push_back({name.c_str(), op.c_str(), engine ? static_cast<int64_t>(*engine) : -1, reason.c_str()});
    }
    static_cast<kiln_conversion&>(*this) = {result_.graph_def.data(),
                                            result_.graph_def.size(),
                                            engines_.data(),
                                            engines_.size(),
                                            nodes_.data(),
                                            nodes_.size()};
  }

 private:
  GraphDefConversion result_;
  std::vector<std::vector<const char*>> input_names_;
  std::vector<kiln_converted_engine> engines_;
  std::vector<kiln_converted_node> nodes_;
};

tensorflow::Names to_names(const char* const* names, size_t count, std::string_view role) {
  tensorflow::Names result;
  for (const char* name : required_list(names, count, role)) result.emplace_back(required(name, role));
  return result;
}

}  // namespace
}  // namespace kiln

kiln_status kiln_convert_graph_def(const kiln_graph_def* graph, const kiln_conversion_options* options,
                                   kiln_conversion** conversion) {
  using namespace kiln;
  return guarded([&] {
    *required(conversion, "conversion") = nullptr;
    const std::string_view bytes(static_cast<const char*>(required(required(graph, "graph")->bytes, "bytes")),
                                 graph->size);
    tensorflow::PartitionOptions partition{.outputs = to_names(graph->outputs, graph->output_count, "outputs"),
                                           .inputs = to_names(graph->inputs, graph->input_count, "inputs"),
                                           .segmenter = to_segmenter_options(required(options, "options")->segments)};
    for (const kiln_array& value : required_list(graph->variables, graph->variable_count, "variables")) {
      if (value.location != KILN_HOST) fail("the values of variables must be on the host");
      partition.variables.emplace(required(value.name, "name"), to_argument(value).borrow());
    }
    const auto is_cancelled = to_question(options->engines.cancellation);
    const CancellationScope cancellation(is_cancelled);
    *conversion = new Conversion(convert_graph_def(bytes, std::move(partition), required(options->folder, "folder"),
                                                   options->omit_fallback == 0, to_options(&options->engines)));
  });
}

void kiln_conversion_free(kiln_conversion* conversion) { delete static_cast<kiln::Conversion*>(conversion); }

#include <nanobind/stl/string.h>

#include <tensorkiln/tensorflow.hpp>

#include "engine.h"
#include "options.h"

namespace kiln::python {
namespace {

using Strings = std::vector<std::string>;

std::vector<const char*> pointers_to(const Strings& strings) {
  std::vector<const char*> pointers;
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

nb::tuple convert(const nb::bytes& graph_def, const Strings& outputs, const Strings& inputs, nb::handle variables,
                  const nb::bytes& folder, size_t minimum_size, const Strings& denied_ops, bool has_fallback,
                  const nb::dict& keywords) {
  const std::vector output_names = pointers_to(outputs), input_names = pointers_to(inputs),
                    denied = pointers_to(denied_ops);
  const Arguments values({}, variables, nb::none(), std::nullopt);
  const PythonOptions engine_options(keywords);
  const kiln_graph_def graph{graph_def.c_str(),  graph_def.size(),   output_names.data(),    output_names.size(),
                             input_names.data(), input_names.size(), values.inputs().data(), values.inputs().size()};
  const kiln_conversion_options options{
      folder.c_str(), {minimum_size, 0, denied.data(), denied.size()}, has_fallback ? 0 : 1, engine_options.get()};
  const ConvertedGraphDef converted = unlocked([&] { return ConvertedGraphDef(graph, options); });

  nb::list engines, nodes;
  for (const auto& [name, path, tensors, count] : converted.engines()) {
    engines.append(nb::make_tuple(name, nb::bytes(path), Strings(tensors, tensors + count)));
  }
  for (const auto& [name, op, engine, reason] : converted.nodes()) {
    nodes.append(nb::make_tuple(decode(name), decode(op), engine, decode(reason)));
  }
  return nb::make_tuple(nb::bytes(converted.bytes().data(), converted.bytes().size()), engines, nodes);
}

}  // namespace

void bind_tensorflow(nb::module_& module) { module.def("convert_graph_def", convert); }

}  // namespace kiln::python

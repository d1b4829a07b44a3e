#pragma once

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"

namespace kiln::python {

/// An array of the caller's, or the start of it where the output is smaller.
inline nb::object filled_part(nb::handle object, const Array& array, std::span<const int64_t> shape) {
  if (std::ranges::equal(shape, std::span(array.shape, array.rank))) return nb::borrow(object);
  return helper("filled_part", object, Sizes(shape.begin(), shape.end()));
}

/// Python's `tensorkiln._core.Engine`.
struct PythonEngine {
  PythonEngine(Engine built, nb::object allocator) : allocator(std::move(allocator)), engine(std::move(built)) {
    for (const Port& port : engine.outputs()) output_names.push_back(decode(port.name));
  }

  /// A run's outputs by name. `outputs` is the caller's dict, which `arguments` has views of.
  nb::dict to_results(std::vector<Tensor> tensors, const Arguments& arguments, nb::handle outputs) const {
    nb::dict results;
    for (size_t index = 0; index < tensors.size(); ++index) {
      const nb::object& name = output_names[index];
      const auto given = std::ranges::find_if(arguments.outputs(), [&](const Array& array) {
        return std::string_view(array.name) == engine.outputs()[index].name;
      });
      results[name] = given == arguments.outputs().end() ? to_python(std::move(tensors[index]), arguments.stream())
                                                         : filled_part(outputs[name], *given, tensors[index].shape());
    }
    return results;
  }

  nb::object allocator;
  Engine engine;
  std::vector<nb::object> output_names;
};

void bind_context(nb::module_& module);
void bind_tensorflow(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_paddle(nb::module_& module);

}  // namespace kiln::python

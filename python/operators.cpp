// Custom operators. tensorkiln/_operators.py makes arrays of the addresses that this hands it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tensorkiln/operator.h>

#include "engine.h"

namespace kiln::python {
namespace {

nb::list describe(const kiln_array* arrays, size_t count) {
  nb::list rows;
  for (const kiln_array& array : std::span(arrays, arrays == nullptr ? 0 : count)) {
    rows.append(nb::make_tuple(decode(array.name == nullptr ? "" : array.name), reinterpret_cast<uintptr_t>(array.data),
                               kiln_dtype_name(array.dtype),
                               nb::tuple(nb::cast(Sizes(array.shape, array.shape + array.rank)))));
  }
  return rows;
}

/// Calls a method of the Python operator, and turns an exception into a message.
template <typename Use>
const char* call_method(void* user, const char* method, const kiln_call& node, const Use& use_result) noexcept {
  thread_local std::string message;
  const Locked locked;
  try {
    use_result(call(nb::handle(static_cast<PyObject*>(user)).attr(method), describe(node.inputs, node.input_count),
                    describe(node.outputs, node.output_count), node.output_count,
                    describe(node.attributes, node.attribute_count), reinterpret_cast<uintptr_t>(node.stream)));
    return nullptr;
  } catch (const std::exception& error) {
    const auto* raised = dynamic_cast<const nb::python_error*>(&error);
    if (raised != nullptr && !raised->matches(PyExc_Exception)) defer_exception();  // Such as Ctrl-C.
    return (message = error.what()).c_str();
  }
}

const char* infer(void* user, const kiln_call* call, kiln_type* outputs) {
  return call_method(user, "infer", *call, [&](nb::handle types) {
    for (size_t index = 0; index < call->output_count; ++index) {
      const auto name = nb::cast<std::string>(types[index][0]);
      const auto shape = nb::cast<Sizes>(types[index][1]);
      int dtype = 0;
      while (dtype <= KILN_FLOAT64 && name != kiln_dtype_name(static_cast<kiln_dtype>(dtype))) ++dtype;
      if (dtype > KILN_FLOAT64) throw Error("an output cannot have the type " + name);
      outputs[index] = {static_cast<kiln_dtype>(dtype), shape.size(), {}};
      std::copy_n(shape.begin(), std::min<size_t>(shape.size(), KILN_MOST_AXES), outputs[index].shape);
    }
  });
}

template <bool kIsCuda>
const char* run(void* user, const kiln_call* call) {
  return call_method(user, kIsCuda ? "run_cuda" : "run_cpu", *call, [](nb::handle /*result*/) {});
}

}  // namespace

void bind_operators(nb::module_& module) {
  // An engine may use the operator until the process ends, so its reference is never given back.
  module.def("register_operator", [](const std::string& name, nb::handle definition, bool has_cpu, bool has_cuda) {
    const kiln_operator added{name.c_str(), infer, has_cpu ? run<false> : nullptr, has_cuda ? run<true> : nullptr,
                              definition.inc_ref().ptr()};
    check(kiln_register_operator(&added));
  });
  module.def("load_operators", [](const nb::bytes& path) { check(kiln_load_operators(path.c_str())); });
}

}  // namespace kiln::python

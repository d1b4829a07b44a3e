// tensorkiln._core: the part of the package that must be native. tensorkiln/_core.pyi has its types.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine.h"
#include "options.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
nb::dict run(const PythonEngine& self, nb::handle inputs, nb::handle stream, nb::handle outputs, nb::handle cancel) {
  const Arguments arguments(self.engine.inputs(), inputs, outputs, to_stream(stream));
  const auto work = [&] {
    return self.engine.run(arguments.inputs(), arguments.outputs(), arguments.stream(), interruption(cancel));
  };
  return self.to_results(unlocked(work), arguments, outputs);
}

nb::list profile(const PythonEngine& self, nb::handle inputs, nb::handle stream) {
  const Arguments arguments(self.engine.inputs(), inputs, nb::none(), to_stream(stream));
  nb::list rows;
  for (const StepCost& cost :
       unlocked([&] { return self.engine.profile(arguments.inputs(), arguments.stream(), interruption()); }))
    rows.append(nb::make_tuple(cost.milliseconds, cost.bytes, cost.operations));
  return rows;
}

void refit(PythonEngine& self, nb::handle weights) {
  const Arguments arguments(self.engine.weights(), weights, nb::none(), std::nullopt);
  unlocked([&] { self.engine.refit(arguments.inputs()); });
}

nb::tuple verify(const PythonEngine& self, nb::handle inputs, double tolerance) {
  const Arguments arguments(self.engine.inputs(), inputs, nb::none(), std::nullopt);
  const Verdict verdict = unlocked([&] { return self.engine.verify(arguments.inputs(), tolerance, interruption()); });
  return nb::make_tuple(verdict.passed, decode(verdict.report));
}

/// `shapes` stand for inputs of which only the shape is given.
int64_t memory(const PythonEngine& self, nb::handle inputs, const std::vector<std::pair<std::string, Sizes>>& shapes) {
  const Arguments arguments(self.engine.inputs(), inputs, nb::none(), std::nullopt);
  std::vector<Array> arrays = arguments.inputs();
  for (const auto& [name, shape] : shapes) arrays.push_back(array(name.c_str(), nullptr, KILN_FLOAT32, shape));
  return unlocked([&] { return self.engine.memory(arrays); });
}

nb::list to_rows(std::span<const Port> ports) {
  nb::list rows;
  for (const Port& port : ports) {
    nb::list shape;
    if (port.rank_is_unknown != 0) shape.append("...");
    for (size_t axis = 0; axis < port.rank; ++axis) {
      shape.append(port.shape[axis] < 0 ? decode(port.sizes[axis]) : nb::int_(port.shape[axis]));
    }
    rows.append(nb::make_tuple(decode(port.name), kiln_dtype_name(port.dtype), nb::tuple(shape),
                               nb::tuple(nb::cast(Sizes(port.optimum, port.optimum + port.rank)))));
  }
  return rows;
}

nb::list steps(const PythonEngine& self) {
  nb::list rows;
  for (const Step& step : self.engine.steps())
    rows.append(nb::make_tuple(step.summary, step.method, decode(step.result), decode(step.origin), step.device,
                               step.precision));
  return rows;
}

/// Paths cross as bytes, because they need not be UTF-8.
std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

void bind_engine(nb::module_& module) {
  nb::class_<PythonEngine>(module, "Engine")
      .def(
          "__init__",
          [](PythonEngine* self, const nb::bytes& path, bool engine_only, const nb::dict& keywords) {
            PythonOptions options(keywords);  // NOLINT(misc-const-correctness): its stream of samples changes it.
            const auto build = engine_only ? Engine::load : Engine::compile;
            const std::string text = to_path(path);
            new (self) PythonEngine(unlocked([&] { return build(text, options.get()); }), options.allocator());
          },
          "path"_a, "engine_only"_a, "options"_a)
      .def("run", run, "inputs"_a.none(), nb::kw_only(), "stream"_a = nb::none(), "outputs"_a = nb::none(),
           "cancel"_a = nb::none(),
           "Runs on a dict of arrays, waits, and returns a dict of outputs. Thread-safe.\n\n"
           "Outputs are on the GPU if an input is, and else NumPy arrays. `outputs` has arrays to write any of them "
           "into.\n`stream` is a CUDA stream; by default the current one of the inputs' library.\n"
           "`cancel` is a `threading.Event` that stops a model's loop, as Ctrl-C does.")
      .def_prop_ro(
          "device", [](const PythonEngine& self) { return self.engine.device(); }, "\"cpu\" or \"cuda:N\".")
      .def_prop_ro("precision", [](const PythonEngine& self) { return self.engine.precision(); })
      .def("_profile", profile, "inputs"_a.none(), "stream"_a.none())
      .def_prop_ro(
          "precision_report", [](const PythonEngine& self) { return decode(self.engine.precision_report()); },
          "What the precision \"auto\" measured, and which nodes it kept wide.")
      .def("_verify", verify)
      .def("_memory", memory)
      .def("_ports", [](const PythonEngine& self,
                        bool outputs) { return to_rows(outputs ? self.engine.outputs() : self.engine.inputs()); })
      .def("_weights", [](const PythonEngine& self) { return to_rows(self.engine.weights()); })
      .def("_refit", refit)
      .def("_refit_from",
           [](PythonEngine& self, const nb::bytes& path) {
             unlocked([&, text = to_path(path)] { self.engine.refit_from(text); });
           })
      .def("_steps", steps)
      .def("_graph", [](const PythonEngine& self, bool lowered) { return decode(self.engine.graph(lowered).c_str()); })
      .def("_save", [](const PythonEngine& self, const nb::bytes& path) {
        unlocked([&, text = to_path(path)] { self.engine.save(text); });
      });
}

nb::object to_numpy(const OutputTensor& self) {
  return self.tensor.dtype() == KILN_BFLOAT16 ? helper("widen_bfloat16", download(self)) : download(self);
}

nb::object to_capsule(nb::handle_t<OutputTensor> self, const nb::kwargs& options) {
  // The elements are ready, so nothing waits now. The consumer's stream matters when the memory is reused.
  const nb::object stream = options.contains("stream") ? nb::object(options["stream"]) : nb::none();
  nb::cast<OutputTensor&>(self).tensor.use_on_stream(to_stream(stream).value_or(nullptr));
  return to_dlpack_source(self).attr("__dlpack__")(**options);
}

void bind_tensor(nb::module_& module) {
  nb::class_<OutputTensor>(module, "Tensor", "An output that NumPy cannot hold. `from_dlpack` takes it with no copy.")
      .def_prop_ro("shape",
                   [](const OutputTensor& self) {
                     return nb::tuple(nb::cast(Sizes(self.tensor.shape().begin(), self.tensor.shape().end())));
                   })
      .def_prop_ro("dtype", [](const OutputTensor& self) { return kiln_dtype_name(self.tensor.dtype()); })
      .def_prop_ro("device",
                   [](const OutputTensor& self) {
                     const int32_t location = self.tensor.array().location;
                     return location == KILN_HOST ? "cpu" : "cuda:" + std::to_string(location - KILN_CUDA);
                   })
      .def("numpy", to_numpy, "A copy on the host, with bfloat16 widened to float32.")
      .def("__dlpack__", to_capsule)
      .def("__dlpack_device__",
           [](nb::handle_t<OutputTensor> self) { return to_dlpack_source(self).attr("__dlpack_device__")(); })
      .def("__array__", [](nb::handle_t<OutputTensor> self, const nb::args& arguments,
                           const nb::kwargs& options) { return helper("copy_for_numpy", self, *arguments, **options); })
      .def("__repr__", [](nb::handle_t<OutputTensor> self) {
        return nb::str("<tensorkiln.Tensor {0.dtype} {0.shape} on {0.device}>").format(self);
      });
}

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* kind = error.status() == KILN_OUT_OF_MEMORY ? "OutOfMemoryError"
                       : error.status() == KILN_CANCELLED   ? "CancelledError"
                       : error.status() == KILN_OVERFLOW    ? "PrecisionError"
                                                            : "Error";
    PyErr_SetObject(nb::module_::import_("tensorkiln._error").attr(kind).ptr(), decode(error.what()).ptr());
  }
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  // Engines and outputs that live until exit are no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(kiln::python::translate_error);
  kiln::python::guard_exit();
  kiln::python::bind_engine(module);
  kiln::python::bind_context(module);
  kiln::python::bind_operators(module);
  kiln::python::bind_paddle(module);
  kiln::python::bind_tensor(module);
  kiln::python::bind_tensorflow(module);
  module.def("version", kiln_version);
}

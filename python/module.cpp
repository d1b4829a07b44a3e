// tensorkiln._core: the part of the package that must be native. tensorkiln/_core.pyi has its types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using Sizes = std::vector<int64_t>;
/// For each input: its name, minimum, optimum and maximum, of one rank.
using Profile = std::vector<std::tuple<std::string, Sizes, Sizes, Sizes>>;
using Text = std::optional<std::string>;

/// Names come from the model, and may not be UTF-8.
nb::object decode(const char* text) {
  return nb::steal(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace"));
}

void log_to_python(void* /*user*/, kiln_severity severity, const char* message) {
  constexpr std::array kLevels{"debug", "info", "info", "warning"};
  const nb::gil_scoped_acquire locked;
  try {
    nb::module_::import_("logging").attr("getLogger")("tensorkiln").attr(kLevels.at(severity))(decode(message));
  } catch (nb::python_error& error) {
    // Ctrl-C lands in whatever Python code runs first, so it is raised again for the caller.
    if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
    error.discard_as_unraisable("tensorkiln's log");
  }
}

const char* or_null(const Text& text) { return text ? text->c_str() : nullptr; }

Engine build(const std::string& path, bool engine_only, const std::string& device, const Text& precision,
             const std::vector<Profile>& profiles, int threads, const Text& cache_dir) {
  std::vector<std::vector<kiln_shape_range>> ranges;
  std::vector<kiln_profile> views;
  for (const Profile& profile : profiles) {
    auto& listed = ranges.emplace_back();
    for (const auto& [name, minimum, optimum, maximum] : profile) {
      if (minimum.size() != optimum.size() || maximum.size() != optimum.size()) {
        throw Error("the three shapes in the profile of input \"" + name + "\" must have one rank");
      }
      listed.push_back({name.c_str(), optimum.size(), minimum.data(), optimum.data(), maximum.data()});
    }
    views.push_back({listed.data(), listed.size()});
  }
  const Options options{device.c_str(), or_null(precision), views.data(), views.size(),
                        threads,        or_null(cache_dir), log_to_python};
  const nb::gil_scoped_release unlocked;
  return engine_only ? Engine::load(path, options) : Engine::compile(path, options);
}

struct PythonEngine {
  template <typename... Parameters>
  explicit PythonEngine(const Parameters&... parameters) : engine(build(parameters...)) {
    for (const Port& port : engine.outputs()) output_names.push_back(decode(port.name));
  }

  nb::dict run(nb::handle inputs, nb::handle stream, nb::handle outputs) const {
    const Arguments arguments(engine, inputs, outputs, to_stream(stream));
    std::vector<Tensor> tensors;
    {
      const nb::gil_scoped_release unlocked;
      tensors = engine.run(arguments.inputs(), arguments.outputs(), arguments.stream());
    }
    nb::dict results;
    for (size_t index = 0; index < tensors.size(); ++index) {
      const nb::object& name = output_names[index];
      const auto given =
          std::ranges::find(arguments.outputs(), std::string_view(engine.outputs()[index].name), &Array::name);
      const auto shape = tensors[index].shape();
      if (given == arguments.outputs().end()) {
        results[name] = to_python(std::move(tensors[index]), arguments.stream());
      } else if (std::ranges::equal(shape, std::span(given->shape, given->rank))) {
        results[name] = outputs[name];
      } else {
        results[name] = helper("filled_part")(outputs[name], Sizes(shape.begin(), shape.end()));
      }
    }
    return results;
  }

  nb::list profile(nb::handle inputs, nb::handle stream) const {
    const Arguments arguments(engine, inputs, nb::none(), to_stream(stream));
    std::vector<StepCost> costs;
    {
      const nb::gil_scoped_release unlocked;
      costs = engine.profile(arguments.inputs(), arguments.stream());
    }
    nb::list rows;
    for (const StepCost& cost : costs) rows.append(nb::make_tuple(cost.milliseconds, cost.bytes, cost.operations));
    return rows;
  }

  nb::list ports(bool outputs) const {
    nb::list rows;
    for (const Port& port : outputs ? engine.outputs() : engine.inputs()) {
      nb::list shape;
      for (size_t axis = 0; axis < port.rank; ++axis) {
        shape.append(port.shape[axis] < 0 ? decode(port.sizes[axis]) : nb::int_(port.shape[axis]));
      }
      rows.append(nb::make_tuple(decode(port.name), kiln_dtype_name(port.dtype), nb::tuple(shape),
                                 nb::tuple(nb::cast(Sizes(port.optimum, port.optimum + port.rank)))));
    }
    return rows;
  }

  nb::list steps() const {
    nb::list rows;
    for (const Step& step : engine.steps())
      rows.append(nb::make_tuple(step.summary, step.method, step.result, decode(step.origin)));
    return rows;
  }

  Engine engine;
  std::vector<nb::object> output_names;
};

/// Paths cross as bytes, because they need not be UTF-8.
std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

void bind_engine(nb::module_& module) {
  nb::class_<PythonEngine>(module, "Engine")
      .def(
          "__init__",
          [](PythonEngine* self, const nb::bytes& path, bool engine_only, const std::string& device,
             const Text& precision, const std::vector<Profile>& profiles, int threads,
             const std::optional<nb::bytes>& cache_dir) {
            new (self) PythonEngine(to_path(path), engine_only, device, precision, profiles, threads,
                                    cache_dir ? Text(to_path(*cache_dir)) : Text());
          },
          "path"_a, "engine_only"_a, "device"_a, "precision"_a.none(), "profiles"_a, "threads"_a, "cache_dir"_a.none())
      .def("run", &PythonEngine::run, "inputs"_a.none(), nb::kw_only(), "stream"_a = nb::none(),
           "outputs"_a = nb::none(),
           "Runs on a dict of arrays, waits, and returns a dict of outputs. Thread-safe.\n\n"
           "Outputs are on the GPU if an input is, and else NumPy arrays. `outputs` has arrays to write any of them "
           "into.\n`stream` is a CUDA stream; by default the current one of the inputs' library.")
      .def_prop_ro(
          "device", [](const PythonEngine& self) { return self.engine.device(); }, "\"cpu\" or \"cuda:N\".")
      .def_prop_ro("precision", [](const PythonEngine& self) { return self.engine.precision(); })
      .def("_profile", &PythonEngine::profile, "inputs"_a.none(), "stream"_a.none())
      .def("_ports", &PythonEngine::ports)
      .def("_steps", &PythonEngine::steps)
      .def("_graph", [](const PythonEngine& self, bool lowered) { return decode(self.engine.graph(lowered).c_str()); })
      .def("_save", [](const PythonEngine& self, const nb::bytes& path) {
        const std::string text = to_path(path);
        const nb::gil_scoped_release unlocked;
        self.engine.save(text);
      });
}

nb::object to_numpy(const OutputTensor& self) {
  return self.tensor.dtype() == KILN_BFLOAT16 ? helper("widen_bfloat16")(download(self)) : download(self);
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
                           const nb::kwargs& options) { return helper("copy_for_numpy")(self, *arguments, **options); })
      .def("__repr__", [](nb::handle_t<OutputTensor> self) {
        return nb::str("<tensorkiln.Tensor {0.dtype} {0.shape} on {0.device}>").format(self);
      });
}

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(nb::module_::import_("tensorkiln._error").attr("Error").ptr(), decode(error.what()).ptr());
  }
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  // Engines and outputs that live until exit are no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(kiln::python::translate_error);
  kiln::python::bind_engine(module);
  kiln::python::bind_tensor(module);
  module.def("version", kiln_version);
}

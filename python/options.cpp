#include "options.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

namespace kiln::python {
namespace {

/// Runs Python code for the library, which no exception may enter. A signal's handler raises in whatever code runs
/// first, so what is raised here goes to the caller, unless it is `expected`.
template <typename Work>
void call_back(const char* caller, nb::handle expected, const Work& work) {
  const Locked locked;
  try {
    work();
  } catch (nb::python_error& error) {
    if ((expected && error.matches(expected)) || !defer_exception()) error.discard_as_unraisable(caller);
  }
}

void log_to_python(void* /*user*/, kiln_severity severity, const char* message) {
  static constexpr std::array kLevels{"debug", "info", "info", "warning"};
  call_back("tensorkiln's log", {}, [&] {
    call(call(nb::module_::import_("logging").attr("getLogger"), "tensorkiln").attr(kLevels.at(severity)),
         decode(message));
  });
}

/// `user` is the tuple (allocate, free).
void* allocate_in_python(void* user, size_t bytes) {
  void* memory = nullptr;
  call_back("tensorkiln's allocator", PyExc_Exception, [&] {
    const nb::object address = call(nb::handle(static_cast<PyObject*>(user))[0], bytes);
    if (!address.is_none()) memory = PyLong_AsVoidPtr(address.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  });
  return memory;
}

void free_in_python(void* user, void* memory) {
  call_back("tensorkiln's allocator", PyExc_Exception, [&] {
    const nb::error_scope pending;  // An engine may be collected while an exception is on its way.
    call(nb::handle(static_cast<PyObject*>(user))[1], reinterpret_cast<uintptr_t>(memory));
  });
}

}  // namespace

PythonOptions::PythonOptions(nb::dict keywords) : keywords_(std::move(keywords)) {
  options_.device = text("device");
  options_.precision = text("precision");
  read_profiles();
  read_samples();
  read_shapes();
  options_.strategy = text("strategy");
  options_.strict = value<bool>("strict") ? 1 : 0;
  options_.ignore_padding = value<bool>("ignore_padding") ? 1 : 0;
  options_.ignore_stored_code = value<bool>("ignore_stored_code") ? 1 : 0;
  options_.signature = text("signature");
  options_.tags = text("tags");
  options_.threads = value<int32_t>("threads");
  options_.memory_limit = value<int64_t>("memory_limit");
  if (const auto functions = value<nb::object>("allocator"))
    options_.allocator = {allocate_in_python, free_in_python, functions.ptr()};
  read_pins();
  options_.tolerance = value<double>("tolerance");
  options_.calibration = text("calibration");
  options_.calibration_table = text("calibration_table");
  if (keywords_.contains("next_sample")) options_.next_sample = next_sample;
  options_.next_sample_user = this;
  options_.cache_dir = text("cache_dir");
  options_.log = log_to_python;
  options_.cancellation = interruption();
}

const char* PythonOptions::text(const char* name) const {
  const auto given = value<nb::object>(name);
  if (!given) return nullptr;
  return nb::isinstance<nb::bytes>(given) ? nb::bytes(given).c_str() : nb::str(given).c_str();
}

void PythonOptions::read_profiles() {
  using Profile = std::vector<std::tuple<std::string, Sizes, Sizes, Sizes>>;
  std::vector<kiln_profile> profiles;
  for (const Profile& profile : keep(value<std::vector<Profile>>("profiles"))) {
    std::vector<kiln_shape_range> ranges;
    for (const auto& [name, minimum, optimum, maximum] : profile) {
      if (minimum.size() != optimum.size() || maximum.size() != optimum.size())
        throw Error("the three shapes in the profile of input \"" + name + "\" must have one rank");
      ranges.push_back({name.c_str(), optimum.size(), minimum.data(), optimum.data(), maximum.data()});
    }
    profiles.push_back({keep(ranges).data(), ranges.size()});
  }
  options_.profiles = keep(profiles).data();
  options_.profile_count = profiles.size();
}

void PythonOptions::read_shapes() {
  using Shapes = std::vector<std::tuple<std::string, std::vector<std::string>>>;
  std::vector<kiln_input_shape> shapes;
  for (const auto& [name, texts] : keep(value<Shapes>("shapes"))) {
    std::vector<const char*> sizes;
    for (const std::string& size : texts) sizes.push_back(size.c_str());
    shapes.push_back({name.c_str(), sizes.size(), keep(sizes).data()});
  }
  options_.shapes = keep(shapes).data();
  options_.shape_count = shapes.size();
}

void PythonOptions::read_samples() {
  std::vector<kiln_sample> samples;
  for (const nb::object& sample : value<std::vector<nb::object>>("samples")) {
    const std::vector<Array>& arrays = keep(Arguments({}, sample, nb::none(), std::nullopt)).inputs();
    samples.push_back({arrays.data(), arrays.size()});
  }
  options_.samples = keep(samples).data();
  options_.sample_count = samples.size();
}

void PythonOptions::read_pins() {
  std::vector<const char*> pins;
  for (const std::string& pin : keep(value<std::vector<std::string>>("keep_fp32"))) pins.push_back(pin.c_str());
  options_.keep_fp32 = keep(pins).data();
  options_.keep_fp32_count = pins.size();
}

int32_t PythonOptions::next_sample(void* user, kiln_sample* sample) {
  PythonOptions& self = *static_cast<PythonOptions*>(user);
  const Locked locked;
  try {
    self.streamed_.reset();
    const nb::object next = call(self.keywords_["next_sample"]);
    if (next.is_none()) return 0;
    const std::vector<Array>& arrays =
        self.streamed_.emplace(std::span<const Port>(), next, nb::none(), std::nullopt).inputs();
    *sample = {arrays.data(), arrays.size()};
    return 1;
  } catch (...) {
    defer_exception();
    return -1;
  }
}

}  // namespace kiln::python

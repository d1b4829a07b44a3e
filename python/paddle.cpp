#include <nanobind/stl/string.h>
#include <tensorkiln/paddle.h>

#include "engine.h"

namespace kiln::python {

void bind_paddle(nb::module_& module) {
  module.def("split_paddle", [](const nb::bytes& path, const nb::bytes& folder, const std::vector<std::string>& denied,
                                size_t minimum_size) {
    std::vector<const char*> names;
    names.reserve(denied.size());
    for (const std::string& name : denied) names.push_back(name.c_str());
    const kiln_segment_options options{minimum_size, 0, names.data(), names.size()};
    const char* description = nullptr;
    unlocked(
        [&, from = path.c_str(), to = folder.c_str()] { check(kiln_split_paddle(from, to, &options, &description)); });
    return description;
  });
}

}  // namespace kiln::python

#include "session.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

namespace kiln::cli {
namespace {

using Sizes = std::vector<int64_t>;

/// The shapes of a profile's input: one for all three, or minimum, optimum and maximum.
struct NamedShapes {
  std::string name;
  std::vector<Sizes> shapes;
};

/// NAME=1x3x224x224 or NAME=1x16:8x128:32x512
NamedShapes parse_shapes(const std::string& text) {
  const Error malformed(fmt::format("cannot read --shape {}. Write NAME=8x128, or NAME=MINIMUM:OPTIMUM:MAXIMUM", text));
  const size_t equals = text.rfind('=');
  if (equals == text.npos) throw malformed;
  NamedShapes result{text.substr(0, equals)};
  for (const char* next = &text[equals]; *next != '\0';) {
    if (next == &text[equals] || *next == ':') {
      result.shapes.emplace_back();
    } else if (*next != 'x') {
      throw malformed;
    }
    const auto [end, error] = std::from_chars(next + 1, text.data() + text.size(), result.shapes.back().emplace_back());
    if (error != std::errc() || result.shapes.back().size() > result.shapes.front().size()) throw malformed;
    next = end;
  }
  const size_t count = result.shapes.size();
  const size_t rank = result.shapes.front().size();
  if ((count != 1 && count != 3) || result.shapes[count / 2].size() != rank || result.shapes.back().size() != rank)
    throw malformed;
  return result;
}

std::vector<HostArray> read_inputs(const std::vector<std::string>& arguments) {
  std::vector<HostArray> inputs;
  for (const std::string& argument : arguments) {
    const auto [name, path] = parse_input(argument);
    inputs.emplace_back(read_npy(path)).name = name;
  }
  return inputs;
}

void print_log(void* least, kiln_severity severity, const char* message) {
  if (severity < *static_cast<const kiln_severity*>(least)) return;
  fmt::print(stderr, "tensorkiln: {}{}\n", severity == KILN_WARNING ? "warning: " : "", message);
}

Engine open_engine(const Settings& settings) {
  static kiln_severity least = settings.quiet ? KILN_WARNING : settings.verbose ? KILN_DEBUG : KILN_PROGRESS;
  std::vector<NamedShapes> given;
  given.reserve(settings.shapes.size());
  for (const std::string& text : settings.shapes) given.push_back(parse_shapes(text));
  std::vector<kiln_shape_range> ranges;
  ranges.reserve(given.size());
  for (const auto& [name, shapes] : given) {
    ranges.push_back(
        {name.c_str(), shapes[0].size(), shapes[0].data(), shapes[shapes.size() / 2].data(), shapes.back().data()});
  }
  const kiln_profile profile{ranges.data(), ranges.size()};
  return Engine::compile(settings.path, {.device = settings.device.c_str(),
                                         .precision = settings.precision.empty() ? nullptr : settings.precision.c_str(),
                                         .profiles = &profile,
                                         .profile_count = ranges.empty() ? 0U : 1U,
                                         .threads = settings.threads,
                                         .cache_dir = settings.cache_dir ? settings.cache_dir->c_str() : nullptr,
                                         .log = print_log,
                                         .log_user = &least});
}

}  // namespace

NamedFile parse_input(const std::string& argument) {
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(argument, ignored) ? argument.npos : argument.find('=');
  return equals == argument.npos ? NamedFile{"", argument}
                                 : NamedFile{argument.substr(0, equals), argument.substr(equals + 1)};
}

Session::Session(const Settings& settings) : inputs(read_inputs(settings.inputs)), engine(open_engine(settings)) {
  const auto is_open = [&](const Port& port) { return std::ranges::count(inputs, port.name, &HostArray::name) == 0; };
  const std::span<const Port> ports = engine.inputs();
  for (HostArray& input : inputs) {
    if (!input.name.empty()) continue;
    const auto port = std::ranges::find_if(ports, is_open);
    if (port == ports.end())
      throw Error(fmt::format("{} inputs were given, but the model has {}", inputs.size(), ports.size()));
    input.name = port->name;
  }
}

std::vector<Array> views_of(const std::vector<HostArray>& arrays) {
  std::vector<Array> views;
  views.reserve(arrays.size());
  for (const HostArray& array : arrays) views.push_back(array.view());
  return views;
}

std::string type_of(const Port& port) {
  return fmt::format("{}[{}]", kiln_dtype_name(port.dtype), fmt::join(port.sizes, port.sizes + port.rank, ", "));
}

std::string type_of(const Array& array) {
  return fmt::format("{}[{}]", kiln_dtype_name(array.dtype), fmt::join(array.shape, array.shape + array.rank, ", "));
}

}  // namespace kiln::cli

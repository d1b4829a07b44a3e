#include "session.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>
#include <mutex>
#include <print>
#include <random>

#include "precision.h"

namespace kiln::cli {
namespace {

std::mutex warnings_mutex;
std::vector<std::string> warnings;

/// Floats are random, from 1/4 to 1 in magnitude. The rest are ones, which are valid as most indices and mask nothing.
void make_up(HostArray& array) {
  const size_t width = kiln_dtype_size(array.dtype);
  const int mantissa = array.dtype == KILN_FLOAT16 ? 10 : array.dtype == KILN_BFLOAT16 ? 7 : width == 4 ? 23 : 52;
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  const uint64_t unit = uint64_t{1} << mantissa;  // Of the exponent.
  const uint64_t quarter = sign / 2 - 3 * unit;
  std::mt19937_64 random;
  for (size_t offset = 0; offset < array.bytes.size(); offset += width) {
    const uint64_t bits = array.dtype < KILN_FLOAT16 ? 1 : quarter + (random() & (sign | (2 * unit - 1)));
    std::memcpy(&array.bytes[offset], &bits, width);
  }
}

void read_raw(const std::string& path, HostArray& array) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (!error && size != array.bytes.size()) {
    throw Error(std::format("{} has {} bytes, but input \"{}\" takes {} as {}. Give its shape with --shapes", path,
                            size, array.name, array.bytes.size(), type_of(array.view())));
  }
  if (error || !std::ifstream(path, std::ios::binary).read(array.bytes.data(), std::ssize(array.bytes)))
    throw Error(std::format("cannot read {}: {}", path, error ? error.message() : std::strerror(errno)));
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
  if (const std::lock_guard lock(warnings_mutex); severity == KILN_WARNING) warnings.emplace_back(message);
  if (severity < *static_cast<const kiln_severity*>(least)) return;
  std::println(stderr, "tensorkiln: {}{}", severity == KILN_WARNING ? "warning: " : "", message);
}

Engine open_engine(const Settings& settings, const std::vector<Array>& calibration_sample) {
  static kiln_severity least = settings.quiet ? KILN_WARNING : settings.verbose ? KILN_DEBUG : KILN_PROGRESS;
  std::vector<std::vector<kiln_shape_range>> ranges;
  std::vector<kiln_profile> profiles;
  for (const auto& profile : settings.profiles) {
    auto& listed = ranges.emplace_back();
    for (const auto& [name, range] : profile) {
      listed.push_back(
          {name.c_str(), range.optimum.size(), range.minimum.data(), range.optimum.data(), range.maximum.data()});
    }
    profiles.push_back({listed.data(), listed.size()});
  }
  Options options{.device = settings.device.c_str(),
                  .precision = settings.precision.empty() ? nullptr : settings.precision.c_str(),
                  .profiles = profiles.data(),
                  .profile_count = profiles.size(),
                  .threads = settings.threads,
                  .cache_dir = settings.cache_dir ? settings.cache_dir->c_str() : nullptr,
                  .log = print_log,
                  .log_user = &least,
                  .ignore_padding = settings.ignore_padding ? 1 : 0,
                  .memory_limit = settings.memory_limit,
                  .ignore_stored_code = settings.ignore_stored_code ? 1 : 0};
  PrecisionOptions precision(settings, options);  // NOLINT(misc-const-correctness): its stream of samples changes it.
  if (!settings.signature.empty()) options.signature = settings.signature.c_str();
  if (!settings.tags.empty()) options.tags = settings.tags.c_str();
  const kiln_sample sample{calibration_sample.data(), calibration_sample.size()};
  if (sample.input_count > 0) options.samples = &sample, options.sample_count = 1;
  try {
    return Engine::compile(settings.path, options);
  } catch (const Error&) {
    precision.check_stream();
    throw;
  }
}

}  // namespace

NamedFile parse_input(const std::string& argument) {
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(argument, ignored) ? argument.npos : argument.find('=');
  return equals == argument.npos ? NamedFile{"", argument}
                                 : NamedFile{argument.substr(0, equals), argument.substr(equals + 1)};
}

Session::Session(const Settings& settings, const std::vector<Array>& calibration_sample)
    : inputs(read_inputs(settings.inputs)), engine(open_engine(settings, calibration_sample)) {
  const auto is_open = [&](const Port& port) { return !std::ranges::contains(inputs, port.name, &HostArray::name); };
  const std::span<const Port> ports = engine.inputs();
  for (HostArray& input : inputs) {
    if (!input.name.empty()) continue;
    const auto port = std::ranges::find_if(ports, is_open);
    if (port == ports.end())
      throw Error(std::format("{} inputs were given, but the model has {}", inputs.size(), ports.size()));
    input.name = port->name;
  }
}

void Session::make_up_inputs(const Settings& settings) {
  const auto check_names = [&](const auto& by_name) {
    for (const auto& [name, value] : by_name) {
      if (!std::ranges::contains(engine.inputs(), name, &Port::name))
        throw Error(std::format("the model has no input \"{}\". `tensorkiln inspect` lists them", name));
    }
  };
  check_names(settings.run_shapes);
  check_names(settings.raw_inputs);
  const size_t given = inputs.size();
  for (const Port& port : engine.inputs()) {
    if (std::ranges::contains(inputs, port.name, &HostArray::name)) continue;
    const auto shape = settings.run_shapes.find(port.name);
    inputs.push_back(
        {port.name, port.dtype,
         shape == settings.run_shapes.end() ? Sizes(port.optimum, port.optimum + port.rank) : shape->second});
  }
  for (HostArray& input : std::span(inputs).subspan(given)) {
    double bytes = static_cast<double>(kiln_dtype_size(input.dtype));
    for (const int64_t size : input.shape) bytes *= static_cast<double>(size);
    if (bytes > static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)))
      throw Error(std::format("input \"{}\" would not fit in memory as {}", input.name, type_of(input.view())));
    input.bytes.resize(static_cast<size_t>(bytes));
    const auto file = settings.raw_inputs.find(input.name);
    file == settings.raw_inputs.end() ? make_up(input) : read_raw(file->second, input);
  }
}

Placed::Placed(const Session& session) {
  for (const HostArray& input : session.inputs)
    inputs.push_back(tensors.emplace_back(session.engine.upload(input.view())).array(input.name.c_str()));
}

std::vector<std::string> warnings_so_far() {
  const std::lock_guard lock(warnings_mutex);
  return warnings;
}

std::vector<Array> views_of(const std::vector<HostArray>& arrays) {
  std::vector<Array> views;
  views.reserve(arrays.size());
  for (const HostArray& array : arrays) views.push_back(array.view());
  return views;
}

std::string type_of(const Port& port) {
  if (port.rank_is_unknown != 0) return std::format("{}[...]", kiln_dtype_name(port.dtype));
  return std::format("{}{::s}", kiln_dtype_name(port.dtype), std::span(port.sizes, port.rank));
}

std::string type_of(const Array& array) {
  return std::format("{}{}", kiln_dtype_name(array.dtype), std::span(array.shape, array.rank));
}

}  // namespace kiln::cli

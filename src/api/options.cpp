// The C API's options.
#include <charconv>

#include "api/handles.h"

namespace kiln {
namespace {

Profile to_profile(const kiln_profile& given) {
  Profile profile;
  for (const kiln_shape_range& range : required_list(given.ranges, given.range_count, "ranges")) {
    const auto shape = [&](const int64_t* sizes, std::string_view name) {
      const auto list = required_list(sizes, range.rank, name);
      return Integers(list.begin(), list.end());
    };
    profile[required(range.name, "name")] = {shape(range.minimum, "minimum"), shape(range.optimum, "optimum"),
                                             shape(range.maximum, "maximum")};
  }
  return profile;
}

InputShape to_input_shape(const kiln_input_shape& given) {
  InputShape shape;
  for (const char* size : required_list(given.sizes, given.rank, "sizes")) {
    const std::string_view text = size == nullptr ? "" : size;
    InputAxis& axis = shape.emplace_back();
    if (std::from_chars(text.begin(), text.end(), axis.size).ptr != text.end()) axis = {-1, std::string(text)};
  }
  return shape;
}

std::optional<Sample> next_sample(const kiln_options& given) {
  kiln_sample sample{};
  const int32_t answer = given.next_sample(given.next_sample_user, &sample);
  if (answer < 0) fail("next_sample failed");
  return answer == 0 ? std::nullopt : std::optional(to_sample(sample));
}

Allocator to_allocator(const kiln_allocator& given) {
  required(given.free, "allocator.free");
  return [given](int64_t bytes) {
    void* address = given.allocate(given.user, std::max<int64_t>(bytes, 1));
    if (address == nullptr) throw OutOfMemory(format("out of memory: the allocator refused {} bytes", bytes));
    std::shared_ptr<void> memory(address, [given](void* freed) { given.free(given.user, freed); });
    if (reinterpret_cast<uintptr_t>(address) % 256 != 0) fail("the allocator's memory must be aligned to 256 bytes");
    return memory;
  };
}

}  // namespace

Sample to_sample(const kiln_sample& given) {
  Sample sample;
  for (const kiln_array& array : required_list(given.inputs, given.input_count, "inputs"))
    sample[required(array.name, "name")] = to_argument(array).borrow();
  return sample;
}

EngineOptions to_options(const kiln_options* chosen) {
  const kiln_options given = chosen == nullptr ? kiln_options{} : *chosen;
  EngineOptions options;
  if (given.device != nullptr) options.device = given.device;
  if (given.precision != nullptr) options.precision = parse_precision(given.precision);
  for (const kiln_profile& profile : required_list(given.profiles, given.profile_count, "profiles"))
    options.profiles.push_back(to_profile(profile));
  for (const kiln_sample& sample : required_list(given.samples, given.sample_count, "samples"))
    options.samples.push_back(to_sample(sample));
  for (const kiln_input_shape& shape : required_list(given.shapes, given.shape_count, "shapes"))
    options.shapes[required(shape.name, "name")] = to_input_shape(shape);
  if (given.strategy != nullptr) options.strategy = given.strategy;
  options.strict = given.strict != 0;
  options.ignore_padding = given.ignore_padding != 0;
  options.ignore_stored_code = given.ignore_stored_code != 0;
  if (given.signature != nullptr) options.signature = given.signature;
  if (given.tags != nullptr) options.tags = given.tags;
  for (const char* pin : required_list(given.keep_fp32, given.keep_fp32_count, "keep_fp32"))
    options.keep_fp32.emplace_back(required(pin, "keep_fp32"));
  options.tolerance = given.tolerance;
  if (given.calibration != nullptr) options.calibration = given.calibration;
  if (given.calibration_table != nullptr) options.calibration_table = given.calibration_table;
  if (given.next_sample != nullptr) options.next_sample = [given] { return next_sample(given); };
  options.threads = given.threads;
  options.memory_limit = given.memory_limit;
  if (given.allocator.allocate != nullptr) options.allocator = to_allocator(given.allocator);
  if (given.cache_dir != nullptr) options.cache_folder = given.cache_dir;
  if (given.log != nullptr) {
    options.log = [log = given.log, user = given.log_user](Severity severity, const std::string& message) {
      log(user, static_cast<kiln_severity>(severity), message.c_str());
    };
  }
  return options;
}

}  // namespace kiln

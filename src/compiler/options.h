#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/inputs.h"
#include "runtime/backend.h"
#include "runtime/engine_file.h"

namespace kiln {

/// Typical inputs, by name. They borrow the caller's memory for the build alone, and may have shapes but no elements.
using Sample = std::map<std::string, Tensor>;

struct EngineOptions {
  std::string device = "auto";
  /// These replace an engine file's own.
  std::optional<Precision> precision;
  std::vector<Profile> profiles;
  bool strict = false;
  bool ignore_padding = false;
  std::vector<std::string> keep_fp32;  ///< See check_pins.

  /// By input: ranks, names for sizes and fixed sizes, beyond what the model declares.
  std::map<std::string, InputShape> shapes;
  std::vector<Sample> samples;
  /// Further samples to calibrate on, until it gives nothing. Each is valid until the next call. May be empty.
  std::function<std::optional<Sample>()> next_sample;
  std::string calibration;        ///< See RangeMethod.
  std::string calibration_table;  ///< A file to write after calibrating, or to read in place of that.
  double tolerance = 0;           ///< For auto. Zero for the default.
  std::string strategy;           ///< How samples become profiles: see profiles.h.
  /// Which function of a SavedModel to take. Empty text for the one that serves.
  std::string signature;
  std::string tags;  ///< Separated by commas.
  int threads = 0;
  int64_t memory_limit = 0;  ///< On the working memory of all runs together. Zero for none.
  Allocator allocator;       ///< If empty, the back end's own.
  bool ignore_stored_code = false;
  /// With no value, the default folder. Empty text for none.
  std::optional<std::string> cache_folder;
  Log log = [](Severity, const std::string&) {};
};

}  // namespace kiln

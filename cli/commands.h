#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kiln::cli {

using Sizes = std::vector<int64_t>;

struct ShapeRange {
  Sizes minimum, optimum, maximum;
};

/// The command line, parsed. main.cpp and trtexec.cpp describe each field.
struct Settings {
  // Building.
  std::string path;
  std::string device = "auto";
  std::string precision;
  std::vector<std::map<std::string, ShapeRange>> profiles;
  std::string signature, tags;
  int threads = 0;
  int64_t memory_limit = 0;
  bool ignore_padding = false;
  bool ignore_stored_code = false;
  std::optional<std::string> cache_dir;

  // Low precision.
  std::vector<std::string> samples, keep_fp32;
  std::string calibration, calibration_table;
  double tolerance = 0;
  bool verifies = false;  ///< Whether `tolerance` is that of `verify` too.

  // Inputs.
  std::vector<std::string> inputs;
  std::map<std::string, std::string> raw_inputs;  ///< Files that hold only the elements.
  std::map<std::string, Sizes> run_shapes;        ///< Of raw and made-up inputs, if not the shapes tuned for.

  // Timing.
  double warmup_ms = 200;
  std::optional<double> seconds;
  std::optional<int> runs;
  int streams = 1;
  std::vector<double> percentiles{90, 95, 99};
  bool from_host = false;
  bool times_transfers = true;
  bool skips_runs = false;

  // What to print and write.
  bool quiet = false;
  bool verbose = false;
  bool json = false;
  bool profile = false;
  bool steps = false;
  bool graph = false;
  bool lowered = false;
  bool prints_outputs = false;
  std::string output;
  std::string html;
  std::string times_file, profile_file, steps_file, outputs_file;
};

// Each throws kiln::Error.
void build(const Settings& settings);
void run(const Settings& settings);
void bench(const Settings& settings);
void inspect(const Settings& settings);
void verify(const Settings& settings);
void doctor(const Settings& settings);
/// `inspect --html`
void write_page(const Settings& settings);

}  // namespace kiln::cli

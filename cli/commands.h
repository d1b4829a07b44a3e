#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kiln::cli {

/// The command line, parsed. main.cpp describes each field.
struct Settings {
  std::string path;
  std::string device = "auto";
  std::string precision;
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;
  int threads = 0;
  std::optional<std::string> cache_dir;
  bool quiet = false;
  bool verbose = false;
  std::string output;
  int warmup = 20;
  int runs = 100;
  bool profile = false;
  bool from_host = false;
  bool json = false;
  bool steps = false;
  bool graph = false;
  bool lowered = false;
};

// Each throws kiln::Error.
void build(const Settings& settings);
void run(const Settings& settings);
void bench(const Settings& settings);
void inspect(const Settings& settings);
void doctor(const Settings& settings);

}  // namespace kiln::cli

// The engine file. docs/engine-files.md specifies the format, which every later release must read.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/assumption.h"
#include "ir/graph.h"
#include "runtime/precision.h"

namespace kiln {

/// The shapes expected of one input: a hint for tuning. All three have the same rank.
struct ShapeRange {
  Integers minimum;
  Integers optimum;
  Integers maximum;
  bool operator==(const ShapeRange&) const = default;
};

/// By input name.
using Profile = std::map<std::string, ShapeRange>;
using CacheEntries = std::map<std::string, std::string>;

/// All that an engine is built from. Only the cache depends on a device.
struct EngineFile {
  struct Weight {
    std::shared_ptr<void> data;
    size_t bytes;
  };

  std::string graph_text;
  std::map<std::string, Weight> weights;
  Precision precision = Precision::FP32;
  std::map<std::string, std::string> options;  ///< The others, by name.
  std::vector<Profile> profiles;
  CacheEntries cache;
  Assumptions assumptions;               ///< Those that the graph was imported under.
  std::vector<EngineFile> alternatives;  ///< The model under others. They have no alternatives of their own.

  /// Copies the weights, so that the model's files may change afterwards.
  static EngineFile from_graph(const Graph& canonical);
  /// Checks every checksum, and drops cache entries that are damaged. The weights stay in a mapping of the file.
  static EngineFile read(const std::string& path);
  /// Replaces the file whole or not at all.
  void write(const std::string& path) const;
  /// A new copy of the canonical graph, which shares the weights.
  std::unique_ptr<Graph> graph() const;
};

bool is_engine_file(const std::string& path);

}  // namespace kiln

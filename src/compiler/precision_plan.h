// Which nodes run at which precision. The plan is among an engine file's options, and depends on no device.
#pragma once

#include <span>

#include "compiler/options.h"
#include "passes/calibrated.h"

namespace kiln {

constexpr bool is_quantized(Precision precision) { return precision == Precision::INT8 || precision == Precision::FP8; }

/// What the back end is asked for. Around products of bytes, a GPU runs fp16 and the CPU fp32.
Precision base_precision(Precision precision, const Backend& backend);
/// Whether the back end has kernels for int8 or for fp8.
bool has_kernels_for(Precision precision, const Backend& backend);

struct PrecisionPlan {
  static PrecisionPlan of(const EngineFile& file);
  void store(EngineFile& file) const;

  std::vector<std::string> pins;  ///< The user's.
  /// What the search kept from the lowest precision: the keys of sites for int8 and fp8, and else the names of nodes.
  std::vector<std::string> exceptions;
  std::string calibration;  ///< A table, as JSON.
  std::string report;       ///< Of the search.
  std::string tolerance;    ///< That the search was given.
};

/// The file at a precision that the user chose, so without what the search found.
EngineFile at_precision(EngineFile file, Precision precision);

/// A pin is the name of a node or a pattern with `*`, and after "op:" the same for its op in the model. Fails for one
/// that matches no node, unless it starts with `?`.
void check_pins(const Graph& graph, std::span<const std::string> pins);

/// The back end's target, with the file's pins.
Target planned_target(const EngineFile& file, const Backend& backend);
/// For int8 and fp8, quantises the file's canonical graph by its table.
void quantize_as_planned(Graph& graph, const EngineFile& file, const Backend& backend);

}  // namespace kiln

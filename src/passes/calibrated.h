// Quantises a float graph by what calibration saw of it. The result is a graph with Quantize and Dequantize, as that of
// a model that came quantised is.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// An activation that products with plain weights read. Its channels are its last axis.
struct Site {
  std::string key;  ///< Made of the first product's name, in ASCII. Unique in the graph.
  std::vector<const Node*> products;

  Value value() const { return products.front()->input(0); }
  int64_t channels() const;
  /// Whether some product pads it, so that zero must stay zero.
  bool is_padded() const;
};

/// In the order of the graph. They depend on no device.
std::vector<Site> find_sites(const Graph& graph);

/// What is quantised is (x - mean) / divisor, or x / divisor. The products' weights and biases undo that.
struct Calibration {
  std::vector<float> means;     ///< For each channel.
  std::vector<float> divisors;  ///< Likewise. They move a part of the spread between channels into the weights.
  bool is_centred = false;
  float low = 0, high = 0;  ///< The range that integers span. It includes zero.
  float peak = 0;           ///< The largest magnitude that was seen.
};

/// By the sites' keys. A site that has no entry stays wide.
using CalibrationTable = std::map<std::string, Calibration>;

/// For each channel, how large its weights are beside the largest of their columns: from 0 to 1.
std::vector<float> weight_shares(const Site& site);

/// One of the site's products with both operands in 8 bits: integers, or with `floats` f8.
Value quantized_product(const Site& site, const Node& product, const Calibration& calibration, bool floats);
/// Those of the site's products that the target would then run in 8 bits.
std::vector<const Node*> quantizable_products(const Site& site, bool floats, const Target& target);

/// Replaces each such product. Fails if the table is of another model.
void quantize_sites(Graph& graph, const CalibrationTable& table, bool floats, const Target& target);

}  // namespace kiln

#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "compiler/signature.h"

namespace kiln {

using NamedTensors = std::map<std::string, Tensor>;

/// The weights that can be replaced by name. Tables of indices are not among them, since passes read their values.
std::vector<Port> replaceable_weights(const EngineFile& file);
/// Copies of the arrays, each checked against the weight of its name and converted to that type.
NamedTensors check_weights(const std::vector<Port>& weights, const NamedTensors& given);
/// Replaces those of the file's weights that are given.
void replace_weights(EngineFile& file, const NamedTensors& weights);

/// Hints that make another model's inputs what this signature's are, down to the names of their sizes.
std::map<std::string, InputShape> shapes_of(const Signature& signature);
/// Fails unless the two have the same inputs and outputs.
void check_same_ports(const Signature& ours, const Signature& theirs);

}  // namespace kiln

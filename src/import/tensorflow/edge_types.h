// The types of the edges at a segment's border, as far as a GraphDef tells them without TensorFlow's table of ops.
#pragma once

#include "import/tensorflow/flow.h"

namespace kiln::tensorflow {

/// A list of each result's DataType, beside TensorFlow's own `_output_shapes`.
inline constexpr std::string_view kOutputTypes = "_output_types";

/// The DataType number that the node declares for this result, or 0.
int64_t declared_type(Edge edge);
/// The DataType number that a node demands of this input, or 0.
int64_t demanded_type(const NodeDef& reader, size_t input);
/// A negative size is dynamic. Nothing if the rank is unknown.
std::optional<Integers> declared_shape(Edge edge);
std::optional<size_t> demanded_rank(const NodeDef& reader, size_t input);

}  // namespace kiln::tensorflow

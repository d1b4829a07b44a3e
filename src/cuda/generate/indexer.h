#pragma once

#include "cuda/generate/writer.h"

namespace kiln::cuda {

/// One coordinate for each axis.
using Index = Shape;

/// Converts between coordinates and flat positions. It remembers how it split each position, so that putting the
/// coordinates together again costs nothing, and divisions that no one needs are left for the compiler to drop.
class Indexer {
 public:
  explicit Indexer(Writer& writer) : writer_(writer) {}

  Index split(Size position, const Shape& shape);
  Size flatten(const Index& index, const Shape& shape) const;
  /// The same element's coordinates in another shape.
  Index reshape(const Index& index, const Shape& from, const Shape& to);

 private:
  /// The value, known to lie in [0, bound), as a variable, with its lanes and its alignment still in sight.
  Size name(const Size& value, const Size& bound);

  Writer& writer_;
  std::map<std::string, Size> wholes_;
};

}  // namespace kiln::cuda

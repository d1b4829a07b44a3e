#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "ir/op.h"
#include "ir/size.h"

namespace kiln {

using Attribute = std::variant<int64_t, double, std::string, Integers, Shape, DType, Op, Tensor>;

/// A node's named settings, sorted by name. Each getter fails if the name is absent or holds another kind.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  void set(std::string_view name, Attribute value);
  const std::vector<Entry>& entries() const { return entries_; }

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Integers& integers(std::string_view name) const;
  const Shape& sizes(std::string_view name) const;
  DType dtype(std::string_view name = "dtype") const;
  Op op(std::string_view name) const;
  const Tensor& tensor(std::string_view name = "value") const;

 private:
  std::vector<Entry> entries_;
};

/// How a filter or pool slides over the spatial axes. Stored as the attributes strides, dilations, before and after.
struct Window {
  Integers strides;
  Integers dilations;
  Shape before;  ///< Padding. A transposed convolution crops it, and grows where it is negative.
  Shape after;

  static Window from(const Attributes& attributes);
  Attributes to_attributes() const;
  int rank() const { return static_cast<int>(strides.size()); }
};

}  // namespace kiln

#pragma once

#include <map>
#include <set>
#include <string>

#include "import/onnx/proto.h"
#include "ir/size.h"

namespace kiln::onnx {

/// Gives the dynamic dimensions of a model's inputs their symbols. Dimensions of one name share a symbol.
class Symbols {
 public:
  Shape shape_of(const ValueInfoProto& input);

 private:
  Size fresh(std::string_view hint);

  std::map<std::string_view, Size> by_name_;
  std::set<std::string> taken_{"floor", "min", "max", "broadcast"};  ///< These are words of the text form.
};

}  // namespace kiln::onnx

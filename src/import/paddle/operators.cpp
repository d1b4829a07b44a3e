#include "import/paddle/operators.h"

namespace kiln::paddle {

const Operator& find_operator(const std::string& type, bool is_legacy) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operator*> table;
    for (const Operators family :
         {array_operators(), detection_operators(), elementwise_operators(), image_operators(), indexing_operators(),
          quantization_operators(), recurrent_operators(), reduction_operators(), shape_operators()}) {
      for (const Operator& each : family) {
        for (const std::string_view name : words_of(each.names)) table[name] = &each;
      }
    }
    return table;
  }();
  if (is_legacy && by_name.contains("legacy:" + type)) return *by_name.at("legacy:" + type);
  if (!by_name.contains(type)) fail("the operator is not supported");
  return *by_name.at(type);
}

}  // namespace kiln::paddle

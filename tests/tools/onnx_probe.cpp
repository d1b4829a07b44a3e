// What the tests ask of the ONNX importer, past the engine.
//   onnx_probe operators   prints the family, domain and name of each operator, between tabs
//   onnx_probe MODEL       interprets a model that has no inputs, with no passes, and prints the bytes of its outputs
#include <cstdio>

#include "base/error.h"
#include "eval/interpreter.h"
#include "import/onnx/importer.h"
#include "import/onnx/operators.h"

int main(int count, char** arguments) try {
  using namespace kiln;
  if (count != 2) fail("it takes `operators`, or a model");
  if (std::string_view(arguments[1]) == "operators") {
    for (const onnx::Family& family : onnx::families()) {
      for (const onnx::Operator& entry : family.operators) {
        std::puts(format("{}\t{}\t{}", family.name, family.domain, entry.name).c_str());
      }
    }
    return 0;
  }
  Bindings sizes;
  for (const Tensor& output : evaluate(*import_onnx(arguments[1]), {}, sizes)) {
    std::fwrite(output.data(), 1, output.byte_count(), stdout);
  }
  return 0;
} catch (const kiln::Failure& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

#include "exercise.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <tensorkiln/tensorkiln.hpp>

#include "npy.h"

namespace kiln::fuzz {
namespace {

constexpr double kMostElements = 1 << 17;

void check_message(const Error& error) {
  if (std::getenv("TENSORKILN_FUZZ_REFUSALS") != nullptr) std::fprintf(stderr, "refused: %s\n", error.what());
  // These start a message only if an index or a lookup went wrong inside the library.
  for (const char* words : {"vector::", "basic_string", "map::at", "_Map_base", "unordered_map", "std::", "bad "}) {
    if (!std::string_view(error.what()).starts_with(words)) continue;
    std::fprintf(stderr, "SUMMARY: a message that names no cause: %s\n", error.what());
    std::abort();
  }
}

/// A valid model may ask for any amount of work. This looks at each shape and window in the graph's text.
bool is_cheap(std::string_view graph) {
  double product = 1;
  int depth = 0;
  for (size_t index = 1; index < graph.size(); ++index) {
    const char letter = graph[index];
    if (letter == '[' || letter == '(') ++depth;
    if (((letter == ']' || letter == ')') && --depth == 0) || letter == '\n') product = 1;
    if (letter == '\n') depth = graph.substr(index + 1).starts_with("symbol") ? -1 : 0;
    const bool starts_number =
        std::isdigit(letter) != 0 && std::isalnum(graph[index - 1]) == 0 && graph[index - 1] != '_';
    if (depth > 0 && starts_number) product *= std::max(std::strtod(&graph[index], nullptr), 1.0);
    if (product > kMostElements) return false;
  }
  return true;
}

/// Dynamic axes have about that length. Integers are small, since some are sizes.
std::vector<cli::HostArray> inputs_for(const Engine& engine, int64_t length, size_t variety) {
  std::vector<cli::HostArray> inputs;
  for (const Port& port : engine.inputs()) {
    cli::HostArray& input = inputs.emplace_back(cli::HostArray{port.name, port.dtype});
    if (port.rank_is_unknown != 0) input.shape.assign(variety % 5, length);
    for (size_t axis = 0; axis < port.rank; ++axis)
      input.shape.push_back(port.shape[axis] < 0 ? length : port.shape[axis]);
    double count = 1;
    for (const int64_t size : input.shape) count *= static_cast<double>(size);
    if (count > kMostElements) throw Error("the input is too large to be worth running");
    const size_t width = kiln_dtype_size(port.dtype);
    input.bytes.resize(static_cast<size_t>(count) * width);
    for (size_t index = 0; index < input.bytes.size() / width; ++index) {
      const auto small = static_cast<char>((index + variety) % (port.dtype == KILN_BOOL ? 2 : 3));
      const bool is_float = port.dtype >= KILN_FLOAT16;
      input.bytes[index * width + (is_float ? width - 1 : 0)] =
          is_float ? std::array{'\0', '\x3f', '\xc0'}[small] : small;
    }
  }
  return inputs;
}

void run(const Engine& engine, int64_t length, size_t variety) try {
  const std::vector<cli::HostArray> inputs = inputs_for(engine, length, variety);
  std::vector<Array> views;
  views.reserve(inputs.size());
  for (const cli::HostArray& input : inputs) views.push_back(input.view());
  engine.memory(views);  // It builds a graph that waited for ranks.
  if (is_cheap(engine.graph())) engine.run(views, {}, nullptr, {[](void* /*user*/) { return 1; }});
} catch (const Error& error) {
  check_message(error);
}

}  // namespace

void exercise(const std::string& path, size_t variety) try {
  const char* precision = variety % 16 == 0 ? "bf16" : variety % 16 == 1 ? "fp16" : nullptr;
  const Engine engine = Engine::compile(
      path, {.device = "cpu", .precision = precision, .threads = 1, .cache_dir = "", .memory_limit = 16 << 20});
  run(engine, static_cast<int64_t>(variety % 3), variety);
  run(engine, static_cast<int64_t>(4 + variety % 5), variety / 2);
} catch (const Error& error) {
  check_message(error);
}

}  // namespace kiln::fuzz

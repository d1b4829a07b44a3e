// Runs each model that is named from eight threads at once, at different shapes, and compares the results with one
// thread's. Some threads use contexts, and one refits meanwhile. `make test-threads` runs it under ThreadSanitizer.
#include <atomic>
#include <cstdio>
#include <cstring>
#include <tensorkiln/tensorkiln.hpp>
#include <thread>

namespace {

constexpr int kThreads = 8;
constexpr int kShapes = 12;

using Bytes = std::vector<unsigned char>;

/// Inputs whose dynamic sizes follow from `number`. Floats vary, and integers are 1.
class Inputs {
 public:
  Inputs(const kiln::Engine& engine, int number) {
    for (const kiln::Port& port : engine.inputs()) {
      std::vector<int64_t>& shape = shapes_.emplace_back(port.shape, port.shape + port.rank);
      for (size_t axis = 0; axis < port.rank; ++axis) {
        if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 + number % 3 : port.optimum[axis] / 8 + number;
      }
      kiln::Array& array = arrays_.emplace_back(kiln::array(port.name, nullptr, port.dtype, shape));
      const size_t width = kiln_dtype_size(port.dtype);
      Bytes& bytes = elements_.emplace_back(kiln::element_count(array) * width);
      for (size_t offset = 0; offset < bytes.size(); offset += width) {
        const float value = static_cast<float>((offset + number) % 13) / 13;
        bytes[offset] = 1;
        if (port.dtype == KILN_FLOAT32) std::memcpy(&bytes[offset], &value, sizeof value);
      }
      array.data = bytes.data();
    }
  }

  const std::vector<kiln::Array>& arrays() const { return arrays_; }

 private:
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<Bytes> elements_;
  std::vector<kiln::Array> arrays_;
};

std::vector<Bytes> contents(const std::vector<kiln::Tensor>& outputs) {
  std::vector<Bytes> all;
  for (const kiln::Tensor& output : outputs)
    output.download(all.emplace_back(kiln::element_count(output.array()) * kiln_dtype_size(output.dtype())).data());
  return all;
}

int count_differences(const char* device, const char* path) {
  // ThreadSanitizer cannot see OpenMP's synchronisation, so each run has one compute thread.
  const kiln::Options options{.device = device, .threads = 1, .memory_limit = int64_t{1} << 32};
  const auto alone = kiln::Engine::compile(path, options);
  std::vector<std::vector<Bytes>> expected;
  for (int number = 0; number < kShapes; ++number)
    expected.push_back(contents(alone.run(Inputs(alone, number).arrays())));

  auto engine = kiln::Engine::compile(path, options);
  std::atomic<int> differences = 0;
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      kiln::Context context = engine.context();
      for (int turn = 0; turn < kShapes; ++turn) {
        const int number = (thread + turn) % kShapes;
        const Inputs inputs(engine, number);
        const auto outputs = thread % 2 == 0 ? engine.run(inputs.arrays()) : context.submit(inputs.arrays());
        differences += contents(outputs) == expected[number] ? 0 : 1;
        if (thread == 0 && turn == 1) engine.refit_from(path);
      }
    });
  }
  threads.clear();
  return differences;
}

}  // namespace

/// Arguments: a device, then models.
int main(int count, char** arguments) {
  int total = 0;
  for (const char* path : std::span(arguments, count).subspan(2)) {
    const int differences = count_differences(arguments[1], path);
    std::printf("%d of %d runs differ\n", differences, kThreads * kShapes);
    total += differences;
  }
  return total == 0 ? 0 : 1;
}

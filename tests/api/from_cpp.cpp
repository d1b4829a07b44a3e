// Uses the C++ API on the model DENSE of tests/python/models.py. Arguments: the model and a device.
#include <cstdio>
#include <tensorkiln/tensorkiln.hpp>

int main(int /*count*/, char** arguments) {
  const auto engine = kiln::Engine::compile(arguments[1], {.device = arguments[2]});
  const float x[] = {1, 2, 1};
  const int64_t shape[] = {1, 3};
  const kiln::Tensor on_device = engine.upload(kiln::array("x", x, KILN_FLOAT32, shape));
  const std::vector<kiln::Tensor> first = engine.run({on_device.array("x")});
  const std::vector<kiln::Tensor> second = engine.run({first[1].array("x")});
  float y[2];
  second[0].download(y);
  std::printf("%g %g\n", y[0], y[1]);
  try {
    engine.run({});
  } catch (const kiln::Error& error) {
    std::puts(error.what());
  }
}

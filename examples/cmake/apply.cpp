// apply MODEL NUMBER...
// Feeds the numbers as the vector "x" to an ONNX model or an engine file, and prints its first output.
#include <iostream>
#include <string>
#include <tensorkiln/tensorkiln.hpp>
#include <vector>

int main(int count, char** arguments) try {
  if (count < 2) throw std::invalid_argument("usage: apply MODEL NUMBER...");
  std::vector<float> x;
  for (int index = 2; index < count; ++index) x.push_back(std::stof(arguments[index]));
  const int64_t shape[] = {std::ssize(x)};

  const auto engine = kiln::Engine::compile(arguments[1]);
  const std::vector<kiln::Tensor> outputs = engine.run({kiln::array("x", x.data(), KILN_FLOAT32, shape)});
  for (const float value : outputs[0].elements<float>()) std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

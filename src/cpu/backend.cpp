#include "cpu/backend.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/format.h"
#include "cpu/byte_product.h"
#include "cpu/limits.h"
#include "cpu/memory.h"
#include "cpu/onednn.h"
#include "cpu/program.h"
#include "cpu/threads.h"

namespace kiln {
namespace cpu {
namespace {

std::string processor_name() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "CPU";
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Isa isa) : isa_(isa), bf16_(isa == Isa::Avx512 ? onednn_bf16() : Bf16::None) {}

  int device() const override { return kHost; }

  std::vector<std::pair<std::string, std::string>> describe() const override {
    return {{"device", processor_name()},
            {"threads", std::to_string(usable_cores())},
            {"instructions", to_string(isa_) + (bf16_ == Bf16::Amx       ? " with AMX"
                                                : bf16_ == Bf16::Vectors ? " with BF16"
                                                                         : "")},
            {"oneDNN", onednn_version()}};
  }

  /// BF16 and 8-bit instructions take two and four times as many elements as FP32's, and AMX eight times more again.
  DeviceLimits limits(Precision arithmetic, int threads) const override {
    const int count = threads > 0 ? threads : usable_cores();
    const double tiles = bf16_ == Bf16::Amx ? 8 : 1;
    const double width = arithmetic == Precision::INT8                          ? 4 * tiles
                         : arithmetic == Precision::BF16 && bf16_ != Bf16::None ? 2 * tiles
                                                                                : 1;
    return {measure_bandwidth(count), width * measure_operations(isa_, count)};
  }

  Target target(Precision precision) const override {
    const auto claims = [](const Node& node) {
      return (node.op() == Op::Gelu || node.op() == Op::Attention) && node.output().dtype() == DType::F32;
    };
    const auto multiplies_bytes = [isa = isa_](const Node& product, DType left) {
      return suits_bytes(product, left, isa);
    };
    return {.storage = storage_type(precision),
            .multiplies_bytes = multiplies_bytes,
            .claims = claims,
            .vectorises_channels = true,
            .packing_operations = int64_t{1} << 28};
  }

  std::unique_ptr<Program> compile(const Graph& lowered, const CompileSettings& settings) override {
    const DType storage = storage_type(settings.precision);
    if (settings.log && (storage == DType::F16 || (storage == DType::BF16 && bf16_ == Bf16::None))) {
      settings.log(Severity::Warning, format("this processor has no {0} arithmetic: values are stored as {0} and "
                                             "computed in fp32, which is no faster than fp32",
                                             settings.precision));
    }
    const int threads = settings.threads > 0 ? settings.threads : usable_cores();
    return make_program(lowered, {isa_, bf16_, threads, settings.optimum});
  }

  std::shared_ptr<void> allocate(int64_t bytes, Stream /*stream*/) override { return allocate_host(bytes); }

  std::shared_ptr<void> reserve(int64_t bytes) override { return allocate_block(bytes); }

  void copy(Buffer to, Buffer from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to.data, from.data, bytes);
  }

 private:
  Isa isa_;
  Bf16 bf16_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(cpu::Isa limit) {
  return std::make_unique<cpu::CpuBackend>(std::min(limit, cpu::onednn_isa()));
}

}  // namespace kiln

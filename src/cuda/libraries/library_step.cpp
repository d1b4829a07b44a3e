#include "cuda/libraries/library_step.h"

#include "base/format.h"
#include "cuda/generate/generated.h"
#include "cuda/generate/overflow.h"
#include "eval/interpreter.h"

namespace kiln::cuda {
namespace {

/// Where a port's elements are: in one of the candidate's constants, or else in one of the step's inputs.
struct Source {
  Port port;
  int index;
  bool is_constant;
  Size offset_bytes;
};

Size offset_bytes_of(const Region& region, const View& view) {
  return view.offset * byte_size(region.outer(view.base).dtype());
}

class Binder {
 public:
  Binder(const Problem& problem, LibraryStep step)
      : step_(std::move(step)),
        result_count_(problem.region.anchor()->output().count()),
        finishing_(finishing_candidate(problem, problem.region.anchor()->output(), step_.partial_type)) {
    const Region& region = problem.region;
    for (size_t index = 0; index < region.anchor()->inputs().size(); ++index) {
      const View view = region.operand(index);
      if (index == kSecond && step_.packed_second) {
        add_source(region, kSecond, *step_.packed_second);
      } else {
        add_source(region, static_cast<Port>(index), {region.input_index(view.base)}, offset_bytes_of(region, view));
      }
    }
    if (!step_.whole) return;
    if (may_overflow(region, 0)) scan_ = overflow_scan(problem);
    const DType dtype = step_.whole->dtype;
    if (const std::optional<int> residual = step_.whole->residual) add_source(region, kResidual, {*residual});
    // Libraries take the bias in the result's type.
    if (const std::optional<int> bias = step_.whole->bias)
      add_source(region, kBias, {*bias, to_string(dtype), [dtype](const Tensor& x) { return converted(x, dtype); }});
  }

  const std::vector<Packing>& constants() const { return constants_; }

  std::vector<Kernel> kernels() const {
    std::vector<Kernel> kernels = finishing_.kernels;
    if (step_.kernel) kernels.push_back(*step_.kernel);
    if (scan_) kernels.push_back(*scan_);
    return kernels;
  }

  std::optional<Invocation> bind(const Bindings& sizes, int suggestion) const {
    if (const std::optional<Call> call = step_.whole ? step_.bind(sizes, *step_.whole, suggestion) : std::nullopt) {
      const int scan = scan_ ? kOwnKernel + static_cast<int>(step_.kernel.has_value()) : -1;
      const auto record = [scan, count = result_count_.evaluate(sizes), call = *call,
                           locate = locator(sizes, kResidual)](Launcher& launcher) {
        Addresses addresses = locate(launcher);
        addresses[kResult] = static_cast<std::byte*>(launcher.output(0));
        call.record(launcher, addresses);
        if (scan >= 0) launcher.launch_with(scan, overflow_scan_geometry(count), count);
      };
      return Invocation{call->workspace_bytes, record};
    }

    const std::optional<Call> call = step_.bind(sizes, {step_.partial_type}, suggestion);
    const std::optional<Invocation> finish = finishing_.bind(sizes);
    if (!call || !finish) return std::nullopt;
    const int64_t partial_bytes = round_up(result_count_.evaluate(sizes) * byte_size(step_.partial_type), kAlignment);
    const auto record = [=, call = *call, finish = *finish, locate = locator(sizes, kThird)](Launcher& launcher) {
      Addresses addresses = locate(launcher);
      addresses[kResult] = addresses[kWorkspace];
      addresses[kWorkspace] += partial_bytes;
      call.record(launcher, addresses);
      finish.record(launcher);
    };
    return Invocation{partial_bytes + call->workspace_bytes, record};
  }

 private:
  void add_source(const Region& region, Port port, const Packing& packing, const Size& offset_bytes = 0) {
    const bool is_constant = region.node().input(packing.input).is_constant();
    const int index = is_constant ? static_cast<int>(constants_.size()) : packing.input;
    sources_.push_back({port, index, is_constant, offset_bytes});
    if (is_constant) constants_.push_back(packing);
  }

  /// Finds the workspace and the ports up to `last`. Asking for more might stage a buffer that the library never reads.
  std::function<Addresses(Launcher&)> locator(const Bindings& sizes, Port last) const {
    std::vector<Source> sources = sources_;
    std::erase_if(sources, [&](const Source& source) { return source.port > last; });
    for (Source& source : sources) source.offset_bytes = source.offset_bytes.evaluate(sizes);
    return [sources](Launcher& launcher) {
      Addresses addresses{};
      for (const auto& [port, index, is_constant, offset_bytes] : sources) {
        void* base = is_constant ? launcher.constant(index) : launcher.input(index);
        addresses[port] = static_cast<std::byte*>(base) + offset_bytes.constant();
      }
      addresses[kWorkspace] = static_cast<std::byte*>(launcher.workspace());
      return addresses;
    };
  }

  LibraryStep step_;
  Size result_count_;
  Candidate finishing_;
  std::optional<Kernel> scan_;  ///< Follows the library where that narrows the step's output.
  std::vector<Source> sources_;
  std::vector<Packing> constants_;
};

}  // namespace

Operand::Operand(const Region& region, size_t index, const Bindings& sizes) {
  const View view = region.operand(index);
  shape = evaluate(view.shape, sizes);
  strides = evaluate(view.strides, sizes);
  offset_bytes = offset_bytes_of(region, view).evaluate(sizes);
}

Candidates suggested_candidates(const Problem& problem, const LibraryStep& step, int suggestions) {
  const auto binder = std::make_shared<const Binder>(problem, step);
  Candidates candidates;
  for (int suggestion = 0; suggestion < suggestions; ++suggestion) {
    candidates.push_back({format("{}:{}", step.name, suggestion), binder->kernels(), binder->constants(),
                          [=](const Bindings& sizes) { return binder->bind(sizes, suggestion); }});
  }
  return candidates;
}

}  // namespace kiln::cuda

// Conv and ConvTranspose by cuDNN's precompiled engines, so that a new shape waits for no compiler. Where equal padding
// on both sides cannot give the result, a kernel of ours pads the input, or crops the transposed form's result.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "cuda/kernels/reframe.h"
#include "cuda/libraries/cudnn.h"

namespace kiln::cuda {
namespace {

constexpr int kConvolutionSuggestions = 3;
constexpr int kBareSuggestions = 2;

/// A dense [batch, spatial..., channels].
CudnnTensor channels_last(DType dtype, Integers shape, int64_t offset_bytes = 0) {
  Integers strides = dense_strides(shape);
  for (Integers* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return {cudnn_type(dtype), shape, strides, offset_bytes};
}

/// [out, taps..., in / groups] to [in, taps..., out / groups]: the filter of the convolution whose gradient this is.
Tensor exchange_channels(const Tensor& filter, const Integers& shape, int64_t offset, int64_t groups) {
  const int64_t outs = shape.front() / groups;
  const int64_t ins = shape.back();
  const int64_t taps = element_count(std::span(shape).subspan(1, shape.size() - 2));
  Tensor exchanged(filter.dtype(), {groups * ins, taps, outs});
  dispatch(filter.dtype(), [&]<typename T>(T) {
    const T* from = filter.data<T>() + offset;
    for (int64_t out = 0; out < groups * outs; ++out) {
      T* to = exchanged.data<T>() + out / outs * ins * taps * outs + out % outs;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t in = 0; in < ins; ++in) to[(in * taps + tap) * outs] = *from++;
      }
    }
  });
  return exchanged;
}

/// A convolution at one set of sizes, with at least two spatial axes and equal padding on both sides.
class Convolution {
 public:
  Convolution(const Region& region, DType dtype, const Bindings& sizes)
      : dtype_(dtype),
        is_transposed_(region.anchor()->op() == Op::ConvTranspose),
        input_(region, 0, sizes),
        filter_(region, 1, sizes),
        result_(evaluate(region.anchor()->output().shape(), sizes)) {
    const Window window = Window::from(region.anchor()->attributes());
    window_ = {window.strides, window.dilations, evaluate(window.before, sizes)};
    if (window.rank() == 1) {
      for (Integers* shape : {&input_.shape, &filter_.shape, &result_}) shape->insert(shape->begin() + 1, 1);
      for (Integers* steps : {&window_.strides, &window_.dilations}) steps->insert(steps->begin(), 1);
      window_.padding.insert(window_.padding.begin(), 0);
    }
    if (is_transposed_) {
      filter_.shape.back() = filter_.shape.front() / region.anchor()->attributes().integer("groups");
      filter_.shape.front() = input_.shape.back();
      filter_.offset_bytes = 0;
    }
    choose_frame();
  }

  std::optional<Call> bind(const Ending& ending, const CudnnEngines& engines, int suggestion) const {
    if (element_count(input_.shape) == 0) return std::nullopt;
    std::optional<Call> call = plan_cudnn(graph(ending), engines, suggestion);
    if (!call || !is_reframed()) return call;

    const int64_t framed_bytes = round_up(element_count(framed_) * byte_size(dtype_), kAlignment);
    const auto record = [call = *call, framed_bytes, copy = copier(), crops = is_transposed_](Launcher& launcher,
                                                                                              Addresses addresses) {
      std::byte* framed = addresses[kWorkspace];
      addresses[kWorkspace] += framed_bytes;
      std::byte* own = std::exchange(addresses[crops ? kResult : kFirst], framed);
      if (!crops) copy(launcher, own, framed);
      call.record(launcher, addresses);
      if (crops) copy(launcher, framed, own);
    };
    return Call{framed_bytes + call->workspace_bytes, record};
  }

 private:
  /// The image that the window slides over, and the one that has an element for each of its positions.
  const Integers& image() const { return is_transposed_ ? result_ : input_.shape; }
  const Integers& positions() const { return is_transposed_ ? input_.shape : result_; }

  bool is_reframed() const {
    return framed_ != image() || std::ranges::any_of(shifts_, [](int64_t shift) { return shift != 0; });
  }

  void choose_frame() {
    framed_ = image();
    shifts_.resize(window_.padding.size());
    for (size_t axis = 0; axis < shifts_.size(); ++axis) {
      const int64_t stride = window_.strides[axis];
      const int64_t reach = (filter_.shape[axis + 1] - 1) * window_.dilations[axis] + 1;
      const int64_t swept = (positions()[axis + 1] - 1) * stride + reach;
      int64_t& padding = window_.padding[axis];
      // Cells beyond the last window do no harm, unless they make room for another.
      const int64_t spare = framed_[axis + 1] + 2 * padding - swept;
      if (padding >= 0 && padding < reach && spare >= 0 && spare < stride) continue;
      shifts_[axis] = std::exchange(padding, 0);
      framed_[axis + 1] = swept;
    }
  }

  CudnnGraph graph(const Ending& ending) const {
    const bool reads_frame = !is_transposed_ && is_reframed();
    const CudnnTensor result = channels_last(dtype_, is_transposed_ ? framed_ : result_);
    CudnnGraph graph(dtype_ == DType::F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
    const auto x = graph.input(kFirst, reads_frame ? channels_last(dtype_, framed_)
                                                   : channels_last(dtype_, input_.shape, input_.offset_bytes));
    const auto filter = graph.input(kSecond, channels_last(dtype_, filter_.shape, filter_.offset_bytes));
    auto y = is_transposed_ ? graph.convolve_transposed(x, filter, window_, result)
                            : graph.convolve(x, filter, window_, result);
    if (ending.bias) {
      // The precompiled pattern always has a residual, which it does not read if its scale is zero.
      const auto residual = graph.input(ending.residual ? kResidual : kResult, result);
      y = graph.pointwise(CUDNN_POINTWISE_ADD, {y, residual}, ending.residual ? 1 : 0);
      Integers bias(result_.size(), 1);
      bias.back() = result_.back();
      y = graph.pointwise(CUDNN_POINTWISE_ADD, {y, graph.input(kBias, channels_last(dtype_, bias))});
    }
    if (ending.activation == Activation::Relu) y = graph.pointwise(CUDNN_POINTWISE_RELU_FWD, {y});
    graph.store(y, result);
    return graph;
  }

  /// Copies the input into the frame, or the result out of it.
  std::function<void(Launcher&, const void* from, void* to)> copier() const {
    const auto axis = [&](size_t back) -> Reframe::Axis {
      if (back > shifts_.size()) return {1, 1, 0};
      const size_t index = shifts_.size() - back;
      if (is_transposed_) return {framed_[index + 1], image()[index + 1], -shifts_[index]};
      return {image()[index + 1], framed_[index + 1], shifts_[index]};
    };
    const int64_t cell_bytes = image().back() * byte_size(dtype_);
    const int64_t word_bytes = std::gcd(std::gcd(cell_bytes, int64_t{16}), is_transposed_ ? 0 : input_.offset_bytes);
    const int64_t words = cell_bytes / word_bytes;
    const Reframe::Axis row{axis(1).from * words, axis(1).to * words, axis(1).shift * words};
    const int64_t blocks_per_row = ceil_divide(row.to, Reframe::kBlockWords);
    const Reframe frame{
        nullptr, nullptr, axis(3), axis(2), row, static_cast<int>(word_bytes), static_cast<unsigned>(blocks_per_row)};
    const Geometry geometry{{image().front() * frame.depth.to * frame.height.to * blocks_per_row, 1, 1},
                            Reframe::kThreads};
    return [=](Launcher& launcher, const void* from, void* to) {
      Reframe placed = frame;
      placed.from = from;
      placed.to = to;
      launcher.launch_with(kOwnKernel, geometry, placed);
    };
  }

  DType dtype_;
  bool is_transposed_;
  Operand input_;
  Operand filter_;
  Integers result_;
  CudnnWindow window_;
  /// The shape that cuDNN sees in place of `image()`, and where the image starts in it.
  Integers framed_;
  Integers shifts_;
};

/// What the precompiled engines have: nothing, or a bias with perhaps a residual and a ReLU, in the operands' type.
bool has_ending(const Node& anchor, DType dtype, const Ending& ending) {
  const bool is_fused =
      anchor.op() == Op::Conv && dtype != DType::F64 && ending.bias && ending.activation != Activation::TanhGelu;
  return ending.dtype == dtype && (ending.is_bare() || is_fused);
}

}  // namespace

Candidates cudnn_convolutions(const Problem& problem) {
  const Region* region = &problem.region;
  const Node& anchor = *region->anchor();
  const DType dtype = problem.stored_type(0);
  const CudnnEngines engines{.tensor_cores = dtype != DType::F32 || problem.uses_tf32(),
                             .winograd = dtype == DType::F32,
                             .compiled_at_run_time = false};
  const auto bind = [=](const Bindings& sizes, const Ending& ending, int suggestion) {
    return Convolution(*region, dtype, sizes).bind(ending, engines, suggestion);
  };
  // These engines store the result as the operands are stored.
  LibraryStep step{"cudnn", match_ending(problem), dtype, bind};
  if (step.whole && !has_ending(anchor, dtype, *step.whole)) step.whole.reset();
  step.kernel = {"kiln_reframe", "#include \"reframe.cuh\"\n", {}};
  if (anchor.op() == Op::ConvTranspose) {
    const View filter = region->operand(1);
    if (!region->outer(filter.base).is_constant() || !filter.offset.is_constant()) return {};
    const Integers shape = evaluate(filter.shape);
    const int64_t offset = filter.offset.constant();
    const int64_t groups = anchor.attributes().integer("groups");
    step.packed_second = {region->input_index(filter.base),
                          format("exchanged {} {} {}", bracketed(shape), offset, groups),
                          [=](const Tensor& elements) { return exchange_channels(elements, shape, offset, groups); }};
  }

  Candidates candidates = suggested_candidates(problem, step, kConvolutionSuggestions);
  if (!step.whole || step.whole->is_bare()) return candidates;
  // Fewer engines have the epilogue, and sometimes only slow ones.
  step.name = "cudnn:bare";
  step.whole.reset();
  std::ranges::move(suggested_candidates(problem, step, kBareSuggestions), std::back_inserter(candidates));
  return candidates;
}

}  // namespace kiln::cuda

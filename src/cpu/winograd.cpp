#include "cpu/winograd.h"

#include <algorithm>
#include <array>

#include "cpu/epilogue.h"
#include "cpu/panels.h"
#include "cpu/simd/winograd.h"
#include "cpu/threads.h"
#include "eval/movement.h"
#include "runtime/schedule.h"

namespace kiln::cpu {
namespace {

/// [batch, slices, height, width, channels], with one slice for an image of two spatial axes.
struct Volume {
  explicit Volume(const Integers& shape, int64_t dilation = 1)
      : batch(shape[0]),
        slices(shape.size() == 5 ? shape[1] : 1),
        height(shape.end()[-3]),
        width(shape.end()[-2]),
        channels(shape.back()),
        step(dilation) {}

  /// A dilated convolution is a plain one on each lattice of pixels that lie `step` apart, so their patches interleave.
  int64_t patches_along(int64_t length) const {
    return length / (kPatchOutputs * step) * step + std::min(length % (kPatchOutputs * step), step);
  }
  int64_t start_of(int64_t patch) const { return patch / step * step * kPatchOutputs + patch % step; }
  int64_t patches_across() const { return patches_along(width); }
  int64_t patches_in_slice() const { return patches_along(height) * patches_across(); }
  int64_t slice_offset(int64_t sample, int64_t slice) const {
    return (sample * slices + slice) * height * width * channels;
  }

  /// Patches go by slice, and else by line.
  int64_t ahead() const { return (slices > 1 ? height : step > 1 ? 1 : kPatchOutputs) * width * channels; }

  int64_t batch, slices, height, width, channels, step;
};

int64_t dilation_of(const Node& conv) { return conv.attributes().integers("dilations").back(); }

/// For each point, in the order of the kernels (by column, then row), the panels of G g G^T as [taps * inputs,
/// outputs].
std::shared_ptr<float> transform_filter(const Tensor& filter, const Panels& panels, WeightPool& pool) {
  constexpr float kG[kPatchInputs][3] = {{1.0F / 4, 0, 0},
                                         {-1.0F / 6, -1.0F / 6, -1.0F / 6},
                                         {-1.0F / 6, 1.0F / 6, -1.0F / 6},
                                         {1.0F / 24, 1.0F / 12, 1.0F / 6},
                                         {1.0F / 24, -1.0F / 12, 1.0F / 6},
                                         {0, 0, 1}};
  const Volume shape(filter.shape());
  const int64_t size = panels.size();
  const Tensor by_tap =
      transposed(filter.reshaped({shape.batch, shape.slices, 9, shape.channels}), Integers{2, 1, 3, 0});
  std::vector<float> taps(9 * size);
  for (int tap = 0; tap < 9; ++tap)
    panels.pack({by_tap.data<float>() + tap * filter.count() / 9, shape.batch, 1}, &taps[tap * size]);

  auto points = std::static_pointer_cast<float>(pool.allocate(kPatchPoints * size * sizeof(float)));
  for (int point = 0; point < kPatchPoints; ++point) {
    const auto& down = kG[point % kPatchInputs];
    const auto& across = kG[point / kPatchInputs];
    float* to = points.get() + point * size;
#pragma omp simd
    for (int64_t index = 0; index < size; ++index) {
      const auto line = [&](int y) {
        const float* from = &taps[3 * y * size + index];
        return across[0] * from[0] + across[1] * from[size] + across[2] * from[2 * size];
      };
      to[index] = down[0] * line(0) + down[1] * line(1) + down[2] * line(2);
    }
  }
  return points;
}

/// The work is cut into chunks of some patches in some slices, whose points stay in the L2 cache from one phase to the
/// next. Where that would read large weights again for too few rows, the threads share each phase of larger chunks.
class BoundWinograd {
 public:
  BoundWinograd(Isa isa, const Node& node, const Array& image, const Panels& panels, const float* weights,
                const Epilogue& epilogue, const Bindings& sizes)
      : multiplier_(multiply_kernels(isa)),
        transforms_(winograd_kernels(isa)),
        panels_(panels),
        weights_(weights),
        epilogue_(epilogue.at(sizes)),
        image_(image.at(sizes)),
        input_(image_.shape, dilation_of(node)),
        output_(evaluate(node.output().shape(), sizes), dilation_of(node)),
        taps_(Volume(evaluate(node.input(1).shape())).slices),
        before_(evaluate(node.attributes().sizes("before"), sizes)) {
    before_.insert(before_.begin(), 3 - before_.size(), 0);
    constexpr int64_t kCachedFloats = 128 << 10;
    constexpr int64_t kFewestRows = 24;
    constexpr int64_t kSharedRows = 64;  // For each thread.
    constexpr int64_t kMostSlices = 16;
    const int64_t rows_that_fit = kCachedFloats / (kPatchPoints * (input_.channels + output_.channels));
    const int64_t rows = patches() * output_.slices;
    shares_phases_ = rows_that_fit < kFewestRows || rows < kFewestRows * thread_count();
    const int64_t chunk_rows =
        shares_phases_ ? kSharedRows * thread_count() : std::min(rows_that_fit, ceil_divide(rows, thread_count()));
    const auto evenly = [](int64_t count, int64_t most) {
      return ceil_divide(count, ceil_divide(count, std::max<int64_t>(most, 1)));
    };
    chunk_slices_ = evenly(output_.slices, kMostSlices);
    chunk_patches_ = evenly(patches(), chunk_rows / chunk_slices_);
  }

  void operator()(const Frame& frame) const {
    const int64_t deep = ceil_divide(output_.slices, chunk_slices_);
    const int64_t across = ceil_divide(patches(), chunk_patches_);
    // Too little work is never shared, which leaves the threads to the phases.
    const int64_t work = shares_phases_ ? 0 : patches() * output_.slices * work_of_row();
    parallel_for(deep * across, work, [&](int64_t job) {
      const int64_t slice = job / across * chunk_slices_;
      const int64_t patch = job % across * chunk_patches_;
      run(frame,
          {slice, std::min(chunk_slices_, output_.slices - slice), patch, std::min(chunk_patches_, patches() - patch)});
    });
  }

 private:
  struct Chunk {
    int64_t slice, slices;
    int64_t patch, patches;
  };

  int64_t patches() const { return output_.batch * output_.patches_in_slice(); }
  int64_t work_of_row() const { return kPatchPoints * panels_.size() / multiplier_.lanes; }

  /// The sample that a patch belongs to, and its place in the result.
  std::pair<int64_t, Patch> locate(int64_t patch) const {
    const int64_t within = patch % output_.patches_in_slice();
    return {patch / output_.patches_in_slice(),
            {output_.start_of(within / output_.patches_across()), output_.start_of(within % output_.patches_across()),
             output_.height, output_.width, output_.channels, output_.ahead(), output_.step}};
  }

  void run(const Frame& frame, const Chunk& chunk) const {
    static thread_local Workspace workspace;
    const int64_t rows = chunk.slices * chunk.patches;
    const int64_t input_rows = (chunk.slices + taps_ - 1) * chunk.patches;
    // An odd number of cache lines between points spreads them over the cache's sets.
    const int64_t input_stride = round_up(input_rows * input_.channels, 32) + 16;
    const int64_t output_stride = round_up(rows * output_.channels, 32) + 16;
    float* inputs = workspace.reserve<float>(kPatchPoints * (input_stride + output_stride));
    float* outputs = inputs + kPatchPoints * input_stride;

    const float* image = image_.data<float>(frame);
    parallel_for(input_rows, input_rows * input_.channels * 12, [&](int64_t row) {
      const auto [sample, patch] = locate(chunk.patch + row % chunk.patches);
      const int64_t slice = chunk.slice + row / chunk.patches - before_[0];
      const bool is_padding = slice < 0 || slice >= input_.slices;
      transforms_.transform_input(image + input_.slice_offset(sample, is_padding ? 0 : slice),
                                  {patch.top - before_[1], patch.left - before_[2], is_padding ? 0 : input_.height,
                                   input_.width, input_.channels, input_.ahead(), input_.step},
                                  inputs + row * input_.channels, input_stride);
    });

    Integers run_offsets(taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) run_offsets[tap] = tap * chunk.patches * input_.channels;
    parallel_for(kPatchPoints * panels_.count(), rows * work_of_row(), [&](int64_t job) {
      const int64_t point = job / panels_.count();
      const int64_t panel = job % panels_.count();
      const float* weights = weights_ + point * panels_.size();
      multiplier_.multiply({.rows = rows,
                            .columns = panels_.columns(panel),
                            .depth = input_.channels,
                            .left = inputs + point * input_stride,
                            .left_stride = input_.channels,
                            .panel = weights + panels_.offset(panel),
                            .result = outputs + point * output_stride + panels_.first_column(panel),
                            .result_stride = output_.channels,
                            .run_offsets = run_offsets.data(),
                            .runs = taps_,
                            .upcoming = weights + panels_.offset(panel, taps_ * input_.channels)});
    });

    parallel_for(rows, rows * output_.channels * 8, [&](int64_t row) {
      const auto [sample, patch] = locate(chunk.patch + row % chunk.patches);
      const int64_t pixel = output_.slice_offset(sample, chunk.slice + row / chunk.patches) / output_.channels;
      transforms_.transform_output(outputs + row * output_.channels, output_stride, patch,
                                   epilogue_.finish(frame, pixel, 0), epilogue_.result(frame, pixel, 0));
    });
  }

  const MultiplyKernels& multiplier_;
  const WinogradKernels& transforms_;
  Panels panels_;
  const float* weights_;
  BoundEpilogue epilogue_;
  BoundArray image_;
  Volume input_, output_;
  int64_t taps_;
  Integers before_;
  bool shares_phases_;
  int64_t chunk_slices_, chunk_patches_;
};

}  // namespace

bool suits_winograd(const Node& node, const Settings& settings) {
  if (node.op() != Op::Conv || node.attributes().integer("groups") != 1 || node.output().rank() < 4) return false;
  const Window window = Window::from(node.attributes());
  const Integers ones(window.rank(), 1);
  const Integers dilations = window.rank() == 2 ? Integers(2, dilation_of(node)) : ones;
  const Volume filter(evaluate(node.input(1).shape()));
  if (window.strides != ones || window.dilations != dilations || filter.height != 3 || filter.width != 3) return false;
  // The transforms are not repaid with few input channels, nor the fourfold weights with few or half-empty patches.
  constexpr int64_t kFewestChannels = 12;
  constexpr int64_t kFewestPatches = 9;
  constexpr int64_t kFewestPixels = 6;  // In each patch.
  Integers shape = largest_shape(node.output().shape(), settings.optimum);
  for (int64_t& size : shape) size = std::min<int64_t>(size, 1024);
  const Volume output(shape, dilation_of(node));
  return filter.channels >= kFewestChannels &&
         output.height * output.width >= kFewestPixels * output.patches_in_slice() &&
         output.batch * output.slices * output.patches_in_slice() >= kFewestPatches;
}

void add_winograd(Builder& builder, const Node& node) {
  const Isa isa = builder.settings().isa;
  const Tensor filter = builder.constant(node.input(1), DType::F32);
  const Volume shape(filter.shape());
  const Panels panels(isa, shape.slices * shape.channels, shape.batch);
  const std::shared_ptr<float> weights = transform_filter(filter, panels, builder.pool());
  const Array image = builder.dense(node.input(0), DType::F32);
  const Epilogue epilogue(builder, node, false);
  builder.set_method("winograd");
  builder.add(node.output().count(), [=, &node](const Bindings& sizes) {
    return BoundWinograd(isa, node, image, panels, weights.get(), epilogue, sizes);
  });
}

}  // namespace kiln::cpu

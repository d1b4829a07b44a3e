#include "cpu/window.h"

#include <algorithm>
#include <array>
#include <optional>

#include "cpu/epilogue.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/slide.h"
#include "cpu/threads.h"
#include "eval/movement.h"

namespace kiln::cpu {
namespace {

struct Axis {
  int64_t input = 1, output = 1;
  int64_t taps = 1, stride = 1, dilation = 1, before = 0;
};

/// A job is a piece of one line of the result.
struct BoundWindow {
  SlideKernel kernel;
  BoundArray image;
  std::optional<BoundArray> filter;  ///< [taps..., group width, channels].
  int64_t group_width;
  BoundEpilogue epilogue;
  std::array<Axis, 3> axes;  ///< With leading axes of size 1 where the image has fewer.

  void operator()(const Frame& frame) const {
    constexpr int64_t kMostPixels = 256;
    const Axis& across = axes[2];
    const int64_t lines = image.shape.front() * axes[0].output * axes[1].output;
    const int64_t pieces = ceil_divide(across.output, kMostPixels);
    const int64_t taps = group_width * axes[0].taps * axes[1].taps * across.taps;
    parallel_for(lines * pieces, lines * across.output * image.shape.back() * (taps + 4) / 16, [&](int64_t job) {
      const int64_t pixel = job % pieces * kMostPixels;
      run(frame, job / pieces, pixel, std::min(kMostPixels, across.output - pixel));
    });
  }

  void run(const Frame& frame, int64_t line, int64_t pixel, int64_t pixels) const {
    static thread_local Workspace workspace;
    const auto& [deep, down, across] = axes;
    const int64_t channels = image.shape.back();
    const int64_t front = line / down.output % deep.output * deep.stride - deep.before;
    const int64_t top = line % down.output * down.stride - down.before;
    const float* sample = image.data<float>(frame) + line / down.output / deep.output * image.strides.front();
    auto* lines = workspace.reserve<InputLine>(deep.taps * down.taps);
    int64_t count = 0;
    for (int64_t tap = 0, z = front; z < front + deep.taps * deep.dilation; z += deep.dilation) {
      for (int64_t y = top; y < top + down.taps * down.dilation; y += down.dilation, tap += across.taps) {
        if (z < 0 || z >= deep.input || y < 0 || y >= down.input) continue;
        lines[count++] = {sample + (z * down.input + y) * across.input * channels,
                          filter ? filter->data<float>(frame) + tap * group_width * channels : nullptr};
      }
    }
    constexpr int64_t kCachedElements = 128 << 10;
    std::span<const float> upcoming;
    if (count > 0 && image.shape.front() * image.strides.front() > kCachedElements) {
      // The pieces of a line share the fetching of the lines that follow its last.
      const int64_t pitch = across.input * channels, share = down.stride * pitch / across.output;
      upcoming = {lines[count - 1].pixels + pitch + pixel * share, static_cast<size_t>(pixels * share)};
    }
    const int64_t row = line * across.output + pixel;
    kernel({lines, count, across.input, channels, group_width, across.taps, across.stride, across.dilation,
            across.before - pixel * across.stride, pixels, epilogue.result(frame, row, 0),
            epilogue.finish(frame, row, 0), upcoming});
    epilogue.complete(frame, {row, pixels, 0, channels});
  }
};

/// With the result's channels last.
Array filter_by_tap(Builder& builder, Value filter) {
  const int64_t channels = filter.size(0).constant(), taps = filter.count().constant() / channels;
  if (builder.is_constant(filter)) {
    return builder.hold(transposed(builder.constant(filter, DType::F32).reshaped({channels, taps}), Integers{1, 0}));
  }
  const Array given = builder.dense(filter, DType::F32), turned = builder.temporary(DType::F32, {taps, channels});
  builder.add(filter.count(), [=](const Bindings& sizes) -> Task {
    return [=, from = given.at(sizes), to = turned.at(sizes)](const Frame& frame) {
      BlockCopy{sizeof(float), taps, channels, channels, 1, 1, taps}(to.data(frame), from.data(frame));
    };
  });
  return turned;
}

}  // namespace

bool has_narrow_groups(const Node& node, Isa isa) {
  if (node.op() != Op::Conv || !is_static(node.input(1).shape())) return false;
  const int64_t groups = node.attributes().integer("groups"), width = node.input(1).size(-1).constant();
  return groups > 1 && node.input(1).size(0) == groups * width && multiply_kernels(isa).lanes % width == 0;
}

void add_window(Builder& builder, const Node& node) {
  const Window window = Window::from(node.attributes());
  const bool is_pool = node.op() == Op::Pool;
  const Integers extent = is_pool ? node.attributes().integers("extent")
                                  : evaluate(std::span(node.input(1).shape()).subspan(1, window.rank()));
  const int64_t group_width = is_pool ? 1 : node.input(1).size(-1).constant();
  const std::optional<Array> filter = is_pool ? std::nullopt : std::optional(filter_by_tap(builder, node.input(1)));
  const SlideKernel kernel =
      slide_kernel(builder.settings().isa, {is_pool ? node.attributes().op("combine") : Op::Multiply, group_width,
                                            extent.back(), window.strides.back(), window.dilations.back()});
  const Array image = builder.dense(node.input(0), DType::F32);
  const Epilogue epilogue(builder, node);
  builder.set_method("window");
  builder.add(node.output().count(), [=, &node](const Bindings& sizes) {
    BoundWindow bound{kernel, image.at(sizes), filter.transform([&](const Array& array) { return array.at(sizes); }),
                      group_width, epilogue.at(sizes)};
    for (int axis = 0; axis < window.rank(); ++axis) {
      bound.axes[axis + 3 - window.rank()] = {
          bound.image.shape[axis + 1], node.output().size(axis + 1).evaluate(sizes), extent[axis], window.strides[axis],
          window.dilations[axis],      window.before[axis].evaluate(sizes)};
    }
    return bound;
  });
}

}  // namespace kiln::cpu

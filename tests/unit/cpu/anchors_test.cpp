// Products, windows and attention on the CPU agree with the interpreter, on seeded shapes and epilogues.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "../graph_comparison.h"
#include "base/format.h"
#include "cpu/onednn.h"
#include "cpu/paired.h"
#include "cpu_checks.h"
#include "ir/text.h"
#include "ops/composites.h"

namespace kiln {
namespace {

class Layer {
 public:
  explicit Layer(unsigned seed) : random_(seed) {}

  Graph graph;

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  Value input(Shape shape) { return graph.add_input(format("x{}", graph.next_id()), {DType::F32, std::move(shape)}); }

  Value weights(const Integers& shape) {
    std::vector<double> elements(element_count(shape));
    for (double& element : elements) element = random_() / 0x1p32 - 0.5;
    return weight(graph, format("w{}", graph.next_id()), Tensor::from_reals(DType::F32, shape, elements));
  }

  /// [batch, size + a few..., channels].
  Value image(int64_t rank, int64_t smallest, int64_t channels) {
    Shape shape{Size::symbol("batch")};
    for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(Size::symbol("size") + smallest + between(0, 3));
    shape.push_back(channels);
    return input(shape);
  }

  Window window(int64_t rank, int64_t most_stride, int64_t most_dilation) {
    Window window;
    for (int64_t axis = 0; axis < rank; ++axis) {
      window.strides.push_back(between(1, most_stride));
      window.dilations.push_back(one_in(3) ? most_dilation : 1);
      window.before.push_back(one_in(12) ? -1 : between(0, 2));
      window.after.push_back(one_in(12) ? -1 : between(0, 2));
    }
    return window;
  }

  /// Adds an epilogue and the outputs, and compares at two sizes. Returns the methods of the steps.
  std::string check(Value y, cpu::Isa isa, int64_t largest) {
    if (!one_in(3) && y.size(-1).is_constant()) y = y + weights({y.size(-1).constant()});
    if (one_in(6)) graph.add_output("early", y);
    if (one_in(3)) y = y + (one_in(2) ? input(y.shape()) : cumsum(input(y.shape()), 0));
    if (one_in(2)) y = maximum(y, one_in(2) ? 0 : -0.5);
    if (one_in(4)) y = minimum(y, 1.5);
    if (one_in(3)) y = gelu(y, false) * input({y.size(-1)});
    graph.add_output("y", one_in(2) ? y : concat({y, y}, 0));  // A step writes in place only to a temporary.
    const Precision precision = one_in(4) ? Precision::BF16 : Precision::FP32;
    const Bindings large = with_sizes({{"batch", between(1, 3)}, {"size", between(largest / 2, largest)}});
    CpuEngine engine(graph, {isa, precision, static_cast<int>(between(1, 3)), large});
    for (const Bindings& sizes : {large, with_sizes({{"batch", between(0, 2)}, {"size", between(0, 1)}})}) {
      EXPECT_LT(engine.error(sizes), precision == Precision::FP32 ? 1e-5 : 2e-2)
          << engine.methods() << " at batch " << sizes.at("batch").low << ", size " << sizes.at("size").low << "\n"
          << to_text(engine.lowered(), kTerse);
    }
    return engine.methods();
  }

 private:
  std::mt19937 random_;
};

/// Checks seeded layers, and that `method` ran some of them.
void check_layers(cpu::Isa isa, const std::string& method, unsigned count, int64_t largest, Value (*build)(Layer&)) {
  std::string methods;
  for (unsigned seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(format("seed {}", seed));
    Layer layer(seed);
    methods += layer.check(build(layer), isa, largest);
  }
  if (isa != cpu::Isa::Portable) {
    EXPECT_THAT(methods, testing::HasSubstr(method));
  }
}

Value convolve(Layer& layer, decltype(&conv) op, int64_t groups, int64_t inputs, int64_t outputs, int64_t most_taps,
               bool is_constant = true) {
  const int64_t rank = layer.between(1, most_taps > 3 ? 2 : 3);
  Integers filter{outputs * groups};
  for (int64_t axis = 0; axis < rank; ++axis) filter.push_back(layer.between(1, most_taps));
  filter.push_back(inputs);
  const Value x = layer.image(rank, op == conv ? 2 * most_taps : 5, inputs * groups);
  return op(x, is_constant ? layer.weights(filter) : layer.input(to_shape(filter)), layer.window(rank, 2, 2), groups);
}

FOR_EACH_ISA(Anchors);

TEST_P(Anchors, ProductsWithWeights) {
  check_layers(GetParam(), "panels", 60, 150, [](Layer& layer) {
    const int64_t depth = layer.between(1, layer.one_in(4) ? 1200 : 40);
    const Value wide = layer.input({Size::symbol("batch"), Size::symbol("size"), depth + 3});
    return matmul(slice_axis(wide, 2, 1, depth), layer.weights({depth, layer.between(1, 200)}));
  });
}

TEST(CpuAnchors, PairedProducts) {
  if (!cpu::has_spare_adders(cpu::onednn_isa())) GTEST_SKIP() << "this processor does not pair products";
  check_layers(cpu::Isa::Avx512, "paired", 30, 70, [](Layer& layer) {
    const int64_t columns = layer.between(96, 330);
    if (layer.one_in(3)) {
      const int64_t channels = layer.between(20, 150);
      return conv(layer.input({Size::symbol("batch"), Size::symbol("size") + 5, 5, channels}),
                  layer.weights({columns, 3, 2, channels}), layer.window(2, 2, 2));
    }
    const int64_t depth = layer.between(96, layer.one_in(3) ? 1700 : 300);
    return matmul(layer.input({Size::symbol("batch"), Size::symbol("size"), depth}), layer.weights({depth, columns}));
  });
}

/// Each result keeps the textbook bound of a plain dot product, depth * 2^-24 * the sum of its terms' magnitudes,
/// whatever the scales of rows, features and columns, with outliers, and for weights that are mostly zeros.
TEST_P(Anchors, ProductsOfBadlyScaledOperandsStayAccurate) {
  constexpr int64_t kRows = 24, kDepth = 400, kColumns = 128;
  for (const bool is_banded : {false, true}) {
    Layer layer(1);
    const auto scale = [](int64_t index, int most) { return std::pow(10.0F, index * 7 % (2 * most + 1) - most); };
    const Value w = layer.weights({kDepth, kColumns});
    layer.graph.add_output("y", matmul(layer.input({kRows, kDepth}), w));
    const std::vector<Tensor> inputs = seeded_inputs(layer.graph, {});
    auto* left = inputs[0].data<float>();
    auto* right = w.producer().attributes().tensor().data<float>();
    for (int64_t k = 0; k < kDepth; ++k) {
      for (int64_t row = 0; row < kRows; ++row) {
        float& x = left[row * kDepth + k];
        x = row == 3 ? 0 : (row % 2 == 0 ? x : std::abs(x)) * scale(row, 25) * (k % 97 == 5 ? 300 : 1) * scale(k, 4);
      }
      for (int64_t column = 0; column < kColumns; ++column) {
        const bool is_zero = column == 9 || k == 11 || (is_banded && k / 3 != column);
        right[k * kColumns + column] *= is_zero ? 0 : scale(column, 3) / (is_banded ? 1 : scale(k, 4));
      }
    }
    const Tensor result = CpuEngine(layer.graph, {GetParam()}).run(inputs, {}).front();
    for (int64_t index = 0; index < result.count(); ++index) {
      double sum = 0, magnitudes = 0;
      for (int64_t k = 0; k < kDepth; ++k) {
        const double term = double{left[index / kColumns * kDepth + k]} * right[k * kColumns + index % kColumns];
        sum += term;
        magnitudes += std::abs(term);
      }
      ASSERT_NEAR(result.real(index), sum, kDepth * 0x1p-24 * magnitudes)
          << "element " << index << ", banded " << is_banded;
    }
  }
}

Value multiply_activations(Layer& layer, DType dtype) {
  const Size size = Size::symbol("size"), depth = layer.one_in(3) ? Size(layer.between(100, 600)) : size;
  const Value left = layer.input({Size::symbol("batch"), layer.between(1, 14), layer.one_in(3) ? 1 : 3, depth});
  const Size columns = layer.one_in(3) ? size : layer.between(1, 80);
  const Value right = layer.one_in(3)
                          ? layer.input({depth, columns})
                          : transpose(layer.input({1, layer.one_in(2) ? 3 : 1, columns, depth}), {0, 1, 3, 2});
  return cast(matmul(cast(transpose(left, {0, 2, 1, 3}), dtype), cast(right, dtype)), DType::F32);
}

TEST_P(Anchors, ProductsOfActivations) {
  check_layers(GetParam(), "panels", 40, 30, [](Layer& layer) { return multiply_activations(layer, DType::F32); });
}

TEST_P(Anchors, ProductsOfDoubles) {
  check_layers(GetParam(), "panels", 20, 30, [](Layer& layer) { return multiply_activations(layer, DType::F64); });
}

TEST_P(Anchors, DeepProductsOfDoubles) {
  check_layers(GetParam(), "panels", 4, 8, [](Layer& layer) {
    const int64_t depth = layer.between(500, 1200);
    const Value left = layer.input({Size::symbol("size"), depth}), right = layer.input({depth, layer.between(2, 40)});
    return cast(matmul(cast(left, DType::F64), cast(right, DType::F64)), DType::F32);
  });
}

TEST_P(Anchors, ProductsWithOneColumn) {
  check_layers(GetParam(), "simd", 12, 30, [](Layer& layer) {
    const Size batch = Size::symbol("batch"), depth = Size::symbol("size");
    const Value left = layer.input({batch, layer.between(1, 40), depth});
    return matmul(left, layer.one_in(2) ? layer.input({depth, 1}) : layer.input({batch, depth, 1}));
  });
}

TEST_P(Anchors, Convolutions) {
  check_layers(GetParam(), "panels", 60, 5, [](Layer& layer) {
    return convolve(layer, conv, layer.one_in(3) ? 3 : 1, layer.between(1, 20), layer.between(1, 40), 3,
                    !layer.one_in(8));
  });
}

TEST_P(Anchors, DepthwiseConvolutions) {
  check_layers(GetParam(), "window", 60, 12,
               [](Layer& layer) { return convolve(layer, conv, layer.between(2, 40), 1, 1, layer.one_in(4) ? 3 : 7); });
}

TEST_P(Anchors, DepthwiseConvolutionsWithMultipliersOrFiltersThatAreInputs) {
  check_layers(GetParam(), "window", 20, 8, [](Layer& layer) {
    return convolve(layer, conv, layer.between(2, 20), 1, layer.between(1, 4), 3, layer.one_in(2));
  });
}

TEST_P(Anchors, ConvolutionsWithNarrowGroups) {
  check_layers(GetParam(), "window", 30, 12, [](Layer& layer) {
    const int64_t width = 1 << layer.between(1, 4);
    return convolve(layer, conv, layer.between(2, 7), width, width, 4);
  });
}

TEST_P(Anchors, WindowsOfOneChannel) {
  check_layers(GetParam(), "simd", 30, 12, [](Layer& layer) {
    if (layer.one_in(2)) return convolve(layer, conv, 1, 1, 1, 5);
    return pool(layer.one_in(2) ? Op::Add : Op::Maximum, layer.image(2, 7, 1), {3, 2}, layer.window(2, 3, 2));
  });
}

TEST_P(Anchors, TransposedConvolutions) {
  check_layers(GetParam(), "onednn", 30, 2, [](Layer& layer) {
    return convolve(layer, conv_transpose, layer.between(1, 2), layer.between(1, 18), layer.between(1, 18), 3);
  });
}

TEST_P(Anchors, WinogradConvolutions) {
  check_layers(GetParam(), "winograd", 20, 18, [](Layer& layer) {
    const int64_t rank = layer.one_in(4) ? 3 : 2;
    Integers filter{layer.between(1, rank == 2 ? 90 : 20), 3, 3, layer.between(16, rank == 2 ? 90 : 20)};
    if (rank == 3) filter.insert(filter.begin() + 1, layer.between(1, 3));
    const Value x = layer.image(rank, rank == 2 ? 8 : 4, filter.back());
    Window window = layer.window(rank, 1, 1);
    if (rank == 2 && layer.one_in(3)) window.dilations.assign(2, layer.between(2, 3));
    return conv(x, layer.weights(filter), window);
  });
}

TEST_P(Anchors, Pools) {
  check_layers(GetParam(), "window", 40, 12, [](Layer& layer) {
    const int64_t rank = layer.between(1, 3);
    const Value x = layer.image(rank, 7, layer.between(1, 36));
    const Op combine = layer.one_in(2) ? Op::Add : Op::Maximum;
    return pool(combine, x, Integers(rank, 3), layer.window(rank, 3, 2));
  });
}

TEST_P(Anchors, Attention) {
  check_layers(GetParam(), "attention", 40, 90, [](Layer& layer) {
    const Size batch = Size::symbol("batch");
    const Size queries = Size::symbol("size") + layer.between(0, 2);
    const Size keys = Size::symbol("size") + layer.between(0, 2);
    const int64_t shared = layer.between(1, 2);
    const int64_t heads = shared * layer.between(1, 3);
    const int64_t depth = layer.between(1, 40);
    const Value query = layer.input({batch, queries, heads, depth});
    const Value key = transpose(layer.input({batch, shared, keys, depth}), {0, 2, 1, 3});
    const Value value = layer.input({batch, keys, shared, layer.between(1, 80)});
    const bool hides_rows = layer.one_in(3);
    Value bias;
    if (hides_rows)
      bias = select(less(layer.input({batch, 1, queries, 1}), 0.0), scalar(layer.graph, 0, DType::F32), -INFINITY);
    if (!hides_rows && layer.one_in(2)) bias = layer.input({1, heads, layer.one_in(2) ? queries : 1, keys});
    return attention(query, key, value, bias, {0.4, layer.one_in(2), hides_rows});
  });
}

}  // namespace
}  // namespace kiln

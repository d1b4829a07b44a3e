#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/fourier.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

Value import_dft(Call& call) {
  const Value x = call.input(0);
  const FourierOptions options{call.flag("inverse"), call.flag("onesided")};
  const int64_t axis = call.opset() < 20   ? call.integer("axis", 1)
                       : call.has_input(2) ? call.integer_input(2, "axis")
                                           : -2;
  const Size& given = x.size(normalize_axis(axis, x.rank()));
  const Size usual = options.inverse && options.one_sided ? (given - 1) * 2 : given;
  return dft(x, axis, call.has_input(1) ? size_input(call, 1, "length") : usual, options);
}

Value import_stft(Call& call) {
  const Value signal = call.input(0).rank() == 2 ? unsqueeze(call.input(0), {2}) : call.input(0);
  const Size length = call.has_input(2)   ? call.input(2).count()
                      : call.has_input(3) ? size_input(call, 3, "frame length")
                                          : sizes_between(signal, 1, 2).front();
  if (call.has_input(3) && call.has_input(2)) {
    call.graph().require(length, Requirement::Relation::Equal, size_input(call, 3, "frame length"),
                         "the window has {} samples, but a frame has {}");
  }
  const Value frames = frames_of(signal, length, size_input(call, 1, "frame step"));
  return dft(call.has_input(2) ? frames * reshape(call.input(2), {length, 1}) : frames, 2, length,
             {.one_sided = call.flag("onesided", true)});
}

Value as_output_type(Call& call, Value x) { return convert(x, dtype_of(call.integer("output_datatype", 1))); }

Value window(Call& call, const std::vector<double>& coefficients) {
  const Size length = size_input(call, 0, "size");
  const Size period = call.flag("periodic", true) ? length : length - 1;
  return as_output_type(call, cosine_window(call.graph(), length, period, coefficients));
}

Value import_hamming_window(Call& call) {
  if (call.opset() < 29) return window(call, {25.0 / 46, 21.0 / 46});
  return window(call, {call.real("alpha", 0.54F), call.real("beta", 0.46F)});
}

// Triangles whose corners are whole bins, evenly spaced in log(1 + hertz / 700).
Value import_mel_weight_matrix(Call& call) {
  Graph& graph = call.graph();
  const Size bands = size_input(call, 0, "number of bands"), length = size_input(call, 1, "length");
  const auto real = [&](size_t index) { return cast(call.scalar_input(index), DType::F64); };
  const auto count = [&](const Size& size) { return cast(iota(graph, size), DType::F64); };
  const Value low = log_one_plus(real(3) / 700), high = log_one_plus(real(4) / 700);
  const Value hertz = (exp(count(bands + 2) * ((high - low) / (real(0) + 2)) + low) - 1) * 700;
  const Value corners = unary(Op::Floor, (real(1) + 1) * hertz / real(2));
  const auto corner = [&](int64_t which) { return slice_axis(corners, 0, which, bands); };
  const Value bins = unsqueeze(count(floor_divide(length, 2) + 1), {1});
  const Value rising = (bins - corner(0)) / maximum(corner(1) - corner(0), 1);
  const Value falling = (corner(2) - bins) / maximum(corner(2) - corner(1), 1);
  return as_output_type(call,
                        select(equal(bins, corner(1)), 1, maximum(select(less(bins, corner(1)), rising, falling), 0)));
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", [](Call& call) { return window(call, {0.42, 0.5, 0.08}); }},
    {"DFT", import_dft},
    {"HammingWindow", import_hamming_window},
    {"HannWindow", [](Call& call) { return window(call, {0.5, 0.5}); }},
    {"MelWeightMatrix", import_mel_weight_matrix},
    {"STFT", import_stft},
};

}  // namespace

Operators signal_operators() { return kSignalOperators; }

}  // namespace kiln::onnx

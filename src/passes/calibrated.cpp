#include "passes/calibrated.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "eval/interpreter.h"
#include "eval/movement.h"
#include "ops/quantization.h"
#include "passes/quantized.h"
#include "passes/rewrite.h"

namespace kiln {
namespace {

/// A product's weights as one line for each column of its result. A line runs over the channels, once for each tap.
struct Lines {
  explicit Lines(const Node& product)
      : count(product.output().size(-1).constant()), elements(evaluate_constant(product.input(1))) {
    if (product.op() == Op::MatMul) elements = transposed(elements, Integers{1, 0});
  }

  int64_t channels() const { return elements.shape().back(); }
  int64_t taps() const { return elements.count() / count / channels(); }
  /// Calls visit(weight, its channel) for each element of a line.
  template <typename Visit>
  void for_each(int64_t line, Visit visit) const {
    const int64_t width = channels(), length = taps() * width;
    const float* first = elements.data<float>() + line * length;
    for (const float* tap = first; tap != first + length; tap += width) {
      for (int64_t channel = 0; channel < width; ++channel) visit(tap[channel], channel);
    }
  }

  int64_t count;
  Tensor elements;
};

Value vector_of(Graph& graph, const std::string& name, const std::vector<float>& values) {
  Tensor elements(DType::F32, {std::ssize(values)});
  std::ranges::copy(values, elements.data<float>());
  return weight(graph, name, elements);
}

/// How a site's activation becomes levels.
struct Encoding {
  Encoding(const Site& site, const Calibration& calibration, bool floats)
      : name("quantized " + site.key), steps(calibration.divisors), centres(steps.size()) {
    const float low = calibration.low, high = calibration.high;
    float step = 0;
    if (floats) {
      constexpr float kHeadroom = 4;  // It costs nothing but the least of the subnormals.
      dtype = DType::F8;
      step = calibration.peak * kHeadroom / Float8::kLargest;
    } else if (low < 0 && site.is_padded()) {
      dtype = DType::I8;
      step = std::max(-low, high) / 127;
    } else {
      // An even zero point can be added before rounding.
      if (low < 0) zero_point = std::clamp(2 * std::round(127.5F * low / (low - high)), 2.0F, 254.0F);
      step = std::max(high / (255 - zero_point), low < 0 ? -low / zero_point : 0);
    }
    for (float& each : steps) each *= step > 0 ? step : 1;
    if (calibration.is_centred) centres = calibration.means;
    Graph& graph = site.value().graph();
    const Value x =
        calibration.is_centred ? site.value() + -vector_of(graph, name + " centres", centres) : site.value();
    scale = vector_of(graph, name + " steps", steps);
    zero = scalar(graph, zero_point, dtype);
    levels = quantize(x, scale, zero);
  }

  std::string name;
  std::vector<float> steps, centres;  ///< For each channel.
  DType dtype = DType::U8;
  float zero_point = 0;
  Value scale, zero, levels;
};

/// Weights in 8 bits, with the activation's steps folded in and a scale for each column.
struct Weights {
  Tensor levels;
  std::vector<float> scales;
  /// For each column: what centring took away, and the mean error of the rounded weights.
  std::vector<float> shifts;
};

/// Rounds a line of weights so that each channel's taps keep their sum, since neighbouring pixels are much alike (Guo
/// et al., 2022). Those nearest to a tie give way.
void round_keeping_sums(std::span<const float> exact, int64_t channels, int8_t* levels) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no fraction.
  const int64_t count = std::ssize(exact);
  for (int64_t index = 0; index < count; ++index)
    levels[index] = static_cast<int8_t>(exact[index] + kRounder - kRounder);
  for (int64_t channel = 0; channel < channels && count > channels; ++channel) {
    const auto lost = [&](int64_t index) { return exact[index] - static_cast<float>(levels[index]); };
    float total = 0;
    for (int64_t index = channel; index < count; index += channels) total += lost(index);
    const float step = total > 0 ? 1 : -1;
    for (int64_t left = std::lround(total * step); left > 0; --left) {
      int64_t nearest = channel;
      for (int64_t index = channel; index < count; index += channels) {
        if (lost(index) * step > lost(nearest) * step) nearest = index;
      }
      levels[nearest] = static_cast<int8_t>(std::clamp(static_cast<float>(levels[nearest]) + step, -127.0F, 127.0F));
    }
  }
}

template <typename Level>
Weights quantize_weights(const Lines& lines, const Encoding& encoding, const std::vector<float>& means, DType dtype) {
  constexpr bool kIsFloat = std::is_same_v<Level, Float8>;
  Weights weights{{dtype, lines.elements.shape()}, std::vector<float>(lines.count), std::vector<float>(lines.count)};
  const int64_t channels = lines.channels();
  std::vector<float> mean_levels(channels);
  for (int64_t channel = 0; channel < channels; ++channel)
    mean_levels[channel] = (means[channel] - encoding.centres[channel]) / encoding.steps[channel];
  run_jobs(lines.count, [&](int64_t line) {
    std::vector<float> exact(lines.taps() * channels);
    float peak = 0;
    lines.for_each(line, [&, next = exact.data()](float w, int64_t channel) mutable {
      peak = std::max(peak, std::abs(*next++ = w * encoding.steps[channel]));
    });
    const float scale = peak >= 1e-30F ? peak / (kIsFloat ? Float8::kLargest : 127) : 1;
    for (float& w : exact) w /= scale;
    Level* levels = weights.levels.data<Level>() + line * exact.size();
    if constexpr (kIsFloat) {
      std::ranges::transform(exact, levels, [](float w) { return Float8(w); });
    } else {
      round_keeping_sums(exact, channels, levels);
    }
    double shift = 0;
    lines.for_each(line, [&](float w, int64_t channel) {
      shift += w * means[channel] - *levels++ * scale * mean_levels[channel];
    });
    weights.scales[line] = scale;
    weights.shifts[line] = static_cast<float>(shift);
  });
  return weights;
}

/// The sums of a convolutional network's residual connections read the levels too, which spares a wide copy. A
/// transformer's stream has outliers that later layers depend on.
void share_levels(const Site& site, const Encoding& encoding) {
  const Value x = site.value();
  for (const Node* user : std::vector(x.users())) {
    if (user->is_erased() || user->op() != Op::Add || user->input(0).is_constant() || user->input(1).is_constant())
      continue;
    x.graph().set_origin(user->origin());
    const Value other = user->input(user->input(0) == x ? 1 : 0);
    substitute(user->output(),
               make(x.graph(), Op::Add, {other, dequantize(encoding.levels, encoding.scale, encoding.zero)}));
  }
}

}  // namespace

int64_t Site::channels() const {
  const Node& product = *products.front();
  return product.input(1).size(product.op() == Op::Conv ? -1 : 0).constant();
}

bool Site::is_padded() const {
  return std::ranges::any_of(products, [](const Node* product) {
    if (product->op() != Op::Conv) return false;
    const Window window = Window::from(product->attributes());
    return window.before != Shape(window.rank()) || window.after != Shape(window.rank());
  });
}

std::vector<Site> find_sites(const Graph& graph) {
  std::vector<Site> sites;
  std::unordered_map<Value, size_t> places;
  std::map<std::string, int> uses;
  const auto is_quantized = [](Value weights) {
    return std::ranges::any_of(dependencies_of({&weights, 1}),
                               [](const Node* node) { return node->op() == Op::Dequantize; });
  };
  for (const Node* node : graph.nodes()) {
    if (!has_plain_weights(*node) || node->output().dtype() != DType::F32 || is_quantized(node->input(1))) continue;
    const auto [place, is_new] = places.emplace(node->input(0), sites.size());
    if (is_new) {
      std::string key = node->origin().name;
      std::ranges::replace_if(key, [](unsigned char letter) { return letter > '~' || letter == '#'; }, '?');
      const int earlier = uses[key]++;
      sites.push_back({earlier == 0 ? key : format("{}#{}", key, earlier)});
    }
    sites[place->second].products.push_back(node);
  }
  return sites;
}

std::vector<float> weight_shares(const Site& site) {
  std::vector<float> shares(site.channels());
  for (const Node* product : site.products) {
    const Lines lines(*product);
    for (int64_t line = 0; line < lines.count; ++line) {
      float peak = 1e-30F;
      lines.for_each(line, [&](float w, int64_t /*channel*/) { peak = std::max(peak, std::abs(w)); });
      lines.for_each(
          line, [&](float w, int64_t channel) { shares[channel] = std::max(shares[channel], std::abs(w) / peak); });
    }
  }
  return shares;
}

Value quantized_product(const Site& site, const Node& product, const Calibration& calibration, bool floats) {
  Graph& graph = product.graph();
  graph.set_origin(product.origin());
  const Encoding encoding(site, calibration, floats);
  const Lines lines(product);
  const Weights weights = floats ? quantize_weights<Float8>(lines, encoding, calibration.means, DType::F8)
                                 : quantize_weights<int8_t>(lines, encoding, calibration.means, DType::I8);
  const std::string name = format("{} {}", encoding.name, product.id());
  Shape along_lines(lines.elements.rank(), 1);
  along_lines.front() = lines.count;
  Value right = dequantize(weight(graph, name, weights.levels),
                           reshape(vector_of(graph, name + " scales", weights.scales), along_lines),
                           scalar(graph, 0, DType::F32));
  if (product.op() == Op::MatMul) right = transpose(right, {1, 0});
  const Value left = dequantize(encoding.levels, scalar(graph, 1, DType::F32), encoding.zero);
  return remake(product, {left, right}) + vector_of(graph, name + " shifts", weights.shifts);
}

std::vector<const Node*> quantizable_products(const Site& site, bool floats, const Target& target) {
  std::vector<const Node*> products;
  std::ranges::copy_if(site.products, std::back_inserter(products), [&](const Node* product) {
    return takes_bytes(*product, floats ? DType::F8 : DType::U8, target);
  });
  return products;
}

void quantize_sites(Graph& graph, const CalibrationTable& table, bool floats, const Target& target) {
  const std::vector<Site> sites = find_sites(graph);
  for (const auto& [key, calibration] : table) {
    const auto site = std::ranges::find(sites, key, &Site::key);
    if (site == sites.end() || site->channels() != std::ssize(calibration.divisors) ||
        (calibration.is_centred && site->is_padded())) {
      fail("the calibration table is of another model: its entry \"{}\" fits no product here. Calibrate again", key);
    }
  }
  for (const Site& site : sites) {
    const auto entry = table.find(site.key);
    const std::vector<const Node*> products = quantizable_products(site, floats, target);
    if (entry == table.end() || products.empty()) continue;
    Values results;
    for (const Node* product : products) results.push_back(quantized_product(site, *product, entry->second, floats));
    const bool are_convolutions =
        std::ranges::all_of(products, [](const Node* product) { return product->op() == Op::Conv; });
    if (are_convolutions && products == site.products && !floats && !entry->second.is_centred)
      share_levels(site, {site, entry->second, floats});
    for (size_t index = 0; index < products.size(); ++index) substitute(products[index]->output(), results[index]);
  }
  graph.erase_dead();
  dump_after("calibrated", graph);
}

}  // namespace kiln

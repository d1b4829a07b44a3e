#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/calibration.h"

namespace kiln {
namespace {

/// Its floats are written with the fewest digits that read back exactly.
using FloatJson = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t, float>;

constexpr std::string_view kFormat = "tensorkiln calibration 1";

bool is_sound(const Calibration& entry) {
  const auto is_finite = [](float x) { return std::isfinite(x); };
  return entry.means.size() == entry.divisors.size() && std::ranges::all_of(entry.means, is_finite) &&
         std::ranges::all_of(entry.divisors, [](float x) { return std::isnormal(x) && x > 0; }) && entry.low <= 0 &&
         entry.high >= 0 && entry.peak >= 0 && is_finite(entry.high - entry.low + entry.peak);
}

}  // namespace

std::string to_json(const CalibrationTable& table) {
  std::vector<std::string> lines;
  for (const auto& [key, entry] : table) {
    const FloatJson fields{{"centred", entry.is_centred}, {"low", entry.low},     {"high", entry.high},
                           {"peak", entry.peak},          {"means", entry.means}, {"divisors", entry.divisors}};
    lines.push_back(format("{}: {}", FloatJson(key).dump(), fields.dump()));
  }
  return format("{{\"format\": \"{}\", \"products\": {{\n{}\n}}}}\n", kFormat, join(lines, ",\n"));
}

CalibrationTable parse_table(std::string_view json) try {
  const FloatJson root = FloatJson::parse(json);
  if (root.at("format").get<std::string>() != kFormat) fail("its format is not \"{}\"", kFormat);
  CalibrationTable table;
  for (const auto& [key, fields] : root.at("products").items()) {
    Calibration& entry = table[key];
    fields.at("centred").get_to(entry.is_centred);
    fields.at("low").get_to(entry.low);
    fields.at("high").get_to(entry.high);
    fields.at("peak").get_to(entry.peak);
    fields.at("means").get_to(entry.means);
    fields.at("divisors").get_to(entry.divisors);
    if (!is_sound(entry)) fail("its entry \"{}\" has numbers that are out of range", key);
  }
  return table;
} catch (const FloatJson::exception& error) {
  fail("it is not the JSON of a calibration table: {}", error.what());
}

}  // namespace kiln

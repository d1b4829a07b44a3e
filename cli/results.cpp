#include "results.h"

#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>
#include <print>

namespace kiln::cli {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& json) { std::println("{}", to_text(json)); }

void check_writable(const std::string& path, const Settings& settings) {
  namespace fs = std::filesystem;
  if (!fs::is_directory(fs::absolute(path).parent_path()))
    throw Error(std::format("cannot write {}: its folder does not exist", path));
  const auto refuse = [&](const std::string& other, const char* role) {
    if (std::error_code absent; fs::equivalent(path, other, absent))
      throw Error(std::format("writing {} would replace {}. Choose another place", path, role));
  };
  refuse(settings.path, "the model");
  for (const std::string& input : settings.inputs) refuse(parse_input(input).path, "an input");
  for (const auto& [name, file] : settings.raw_inputs) refuse(file, "an input");
}

void check_engine_path(const std::string& path, Settings settings) {
  if (has_extension(path, ".kiln")) settings.path.clear();
  check_writable(path, settings);
}

void write_file(const std::string& path, std::string_view text, const Settings& settings) {
  check_writable(path, settings);
  std::ofstream file(path, std::ios::binary);
  if (!(file << text << '\n').flush()) throw Error(std::format("cannot write {}: {}", path, std::strerror(errno)));
}

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

std::filesystem::path model_name(const Settings& settings) {
  return std::filesystem::absolute(settings.path + "/").lexically_normal().parent_path().filename();
}

Json describe_run(const Session& session) {
  Json json{{"device", session.engine.device()}, {"precision", session.engine.precision()}, {"inputs", Json::object()}};
  for (const HostArray& input : session.inputs) json["inputs"][input.name] = input.shape;
  return json;
}

Json report_on(const Engine& engine, const std::vector<Array>& inputs, const char* model) {
  return Json::parse(engine.report(inputs, model));
}

Json list_steps(const Engine& engine) {
  Json list = Json::array();
  for (const Step& step : engine.steps()) {
    list.push_back({{"summary", step.summary},
                    {"method", step.method},
                    {"result", step.result},
                    {"origin", step.origin},
                    {"device", step.device},
                    {"precision", step.precision}});
  }
  return list;
}

void export_steps(const Engine& engine, const Settings& settings) {
  if (!settings.steps_file.empty())
    write_file(settings.steps_file, to_text({{"Layers", list_steps(engine)}}), settings);
}

void print_steps(const Engine& engine) {
  for (int number = 0; const Step& step : engine.steps()) {
    std::println("{:>5}  {:<6} {:<5} {:<20} {} -> {}  {}", number++, step.device, step.precision, step.method,
                 step.summary, step.result, step.origin);
  }
}

}  // namespace kiln::cli

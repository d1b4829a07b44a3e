#include "commands.h"

#include <gnu/libc-version.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <print>
#include <set>

#include "results.h"
#include "shapes.h"

namespace kiln::cli {
namespace {

/// A name from the model is never a path: only letters and digits survive.
std::string file_name(std::string name, std::set<std::string>& taken) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  name.resize(std::clamp<size_t>(name.size(), 1, 200), '_');
  while (!taken.insert(name).second) name += std::format("_{}", taken.size());
  return name + ".npy";
}

void print_ports(std::string_view role, std::span<const Port> ports) {
  for (const Port& port : ports) {
    std::print("{:<10} {} {}", role, port.name, type_of(port));
    if (std::count(port.shape, port.shape + port.rank, -1) > 0) {
      std::print(", tuned for {}", std::span(port.optimum, port.rank));
    }
    std::println();
  }
}

Json list_ports(std::span<const Port> ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = Json::array();
    for (size_t axis = 0; axis < port.rank; ++axis)
      shape.push_back(port.shape[axis] < 0 ? Json(port.sizes[axis]) : Json(port.shape[axis]));
    list.push_back({{"name", port.name},
                    {"dtype", kiln_dtype_name(port.dtype)},
                    {"shape", shape},
                    {"optimum", Sizes(port.optimum, port.optimum + port.rank)}});
  }
  return list;
}

Json describe_engine(const Engine& engine) {
  return {{"device", engine.device()},
          {"precision", engine.precision()},
          {"inputs", list_ports(engine.inputs())},
          {"outputs", list_ports(engine.outputs())}};
}

Json facts_of(const std::string& device) {
  Json facts;
  for (const std::string& line : split(describe_device(device), '\n')) {
    if (const size_t colon = line.find(": "); colon != line.npos) facts[line.substr(0, colon)] = line.substr(colon + 2);
  }
  return facts;
}

}  // namespace

void build(const Settings& settings) {
  const std::string target =
      settings.output.empty() ? model_name(settings).replace_extension(".kiln").string() : settings.output;
  check_engine_path(target, settings);
  if (!settings.steps_file.empty()) check_writable(settings.steps_file, settings);
  const Session session(settings);
  session.engine.save(target);
  export_steps(session.engine, settings);
  Json result{{"engine", target}};
  result.update(describe_engine(session.engine));
  if (settings.json) return print_json(result);
  if (settings.steps) print_steps(session.engine);
  std::println("{}", target);
}

void run(const Settings& settings) {
  const Session session(settings);
  const std::vector<Tensor> outputs = session.engine.run(views_of(session.inputs));
  const std::filesystem::path folder = settings.output.empty() ? "." : settings.output;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error(std::format("cannot make the folder {}: {}", folder.string(), error.message()));
  std::set<std::string> taken;
  std::vector<std::string> paths;
  for (const Port& port : session.engine.outputs())
    check_writable(paths.emplace_back(folder / file_name(port.name, taken)), settings);
  Json result = describe_run(session);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Array output = outputs[index].array(session.engine.outputs()[index].name);
    write_npy(paths[index], output);
    result["outputs"].push_back({{"name", output.name},
                                 {"dtype", kiln_dtype_name(output.dtype)},
                                 {"shape", Sizes(output.shape, output.shape + output.rank)},
                                 {"file", paths[index]}});
    if (!settings.json) std::println("{} {} -> {}", output.name, type_of(output), paths[index]);
  }
  if (settings.json) print_json(result);
}

void inspect(const Settings& settings) {
  if (!settings.html.empty()) return write_page(settings);
  const Session session(settings);
  const Engine& engine = session.engine;
  const bool wants_graph = settings.graph || settings.lowered;
  if (settings.json) {
    Json result = describe_engine(engine);
    result["steps"] = list_steps(engine);
    if (wants_graph) result["graph"] = engine.graph(settings.lowered);
    return print_json(result);
  }
  if (wants_graph) return std::print("{}", engine.graph(settings.lowered));
  std::println("device     {}\nprecision  {}", engine.device(), engine.precision());
  print_ports("input", engine.inputs());
  print_ports("output", engine.outputs());
  std::println("steps      {}", engine.steps().size());
  if (settings.steps) print_steps(engine);
}

void doctor(const Settings& settings) {
  Json result{{"version", kiln_version()}, {"glibc", gnu_get_libc_version()}};
  const bool is_named = settings.device != "auto";
  std::string taken;
  for (const std::string& device : split(is_named ? settings.device : "cpu cuda", ' ')) {
    try {
      result["devices"][device] = facts_of(device);
      taken = device;
    } catch (const Error& error) {
      if (is_named) throw;
      result["devices"][device] = {{"error", error.what()}};
    }
  }
  if (!is_named && !taken.empty()) result["auto"] = taken;

  if (settings.json) {
    print_json(result);
  } else {
    std::println("tensorkiln {} on glibc {}", kiln_version(), gnu_get_libc_version());
    for (const auto& device : result["devices"].items()) {
      std::println("\n[{}]", device.key());
      for (const auto& fact : device.value().items())
        std::println("{}: {}", fact.key(), fact.value().get<std::string>());
    }
    if (result.contains("auto")) {
      std::print(
          "\nThe device `auto` takes {}. A GPU needs compute capability 7.5 and NVIDIA's driver 580, or later.\n",
          taken);
    }
  }
  if (taken.empty()) throw Error("no device can be used");
}

}  // namespace kiln::cli

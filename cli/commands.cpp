#include "commands.h"

#include <fmt/format.h>
#include <gnu/libc-version.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "session.h"

namespace kiln::cli {
namespace {

/// A name from the model is never a path: only letters and digits survive.
std::string file_name(std::string name, std::set<std::string>& taken) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  name.resize(std::clamp<size_t>(name.size(), 1, 200), '_');
  while (!taken.insert(name).second) name += fmt::format("_{}", taken.size());
  return name + ".npy";
}

void print_ports(std::string_view role, std::span<const Port> ports) {
  for (const Port& port : ports) {
    fmt::print("{:<10} {} {}", role, port.name, type_of(port));
    if (std::count(port.shape, port.shape + port.rank, -1) > 0) {
      fmt::print(", tuned for [{}]", fmt::join(port.optimum, port.optimum + port.rank, ", "));
    }
    fmt::print("\n");
  }
}

}  // namespace

void build(const Settings& settings) {
  namespace fs = std::filesystem;
  const fs::path target = settings.output.empty() ? fs::path(settings.path).filename().replace_extension(".kiln")
                                                  : fs::path(settings.output);
  const fs::path folder = fs::absolute(target).parent_path();
  if (!fs::is_directory(folder))
    throw Error(fmt::format("cannot write {}: its folder does not exist", target.string()));
  if (std::error_code absent; target.extension() != ".kiln" && fs::equivalent(target, settings.path, absent)) {
    throw Error(fmt::format("writing {} would replace the model. Give the engine another name", target.string()));
  }
  Session(settings).engine.save(target);
  fmt::print("{}\n", target.string());
}

void run(const Settings& settings) {
  const Session session(settings);
  const std::vector<Tensor> outputs = session.engine.run(views_of(session.inputs));
  const std::filesystem::path folder = settings.output.empty() ? "." : settings.output;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  std::set<std::string> taken;
  std::vector<std::string> paths;
  for (const Port& port : session.engine.outputs()) {
    const std::string& path = paths.emplace_back(folder / file_name(port.name, taken));
    for (const std::string& input : settings.inputs) {
      if (std::filesystem::equivalent(path, parse_input(input).path, error))
        throw Error(fmt::format("writing {} would replace an input. Choose another folder with -o", path));
    }
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    write_npy(paths[index], outputs[index].array());
    fmt::print("{} {} -> {}\n", session.engine.outputs()[index].name, type_of(outputs[index].array()), paths[index]);
  }
}

void inspect(const Settings& settings) {
  const Session session(settings);
  const Engine& engine = session.engine;
  if (settings.graph || settings.lowered) return fmt::print("{}", engine.graph(settings.lowered));
  fmt::print("device     {}\nprecision  {}\n", engine.device(), engine.precision());
  print_ports("input", engine.inputs());
  print_ports("output", engine.outputs());
  fmt::print("steps      {}\n", engine.steps().size());
  if (!settings.steps) return;
  for (int number = 0; const Step& step : engine.steps()) {
    fmt::print("{:>5}  {:<20} {} -> {}  {}\n", number++, step.method, step.summary, step.result, step.origin);
  }
}

void doctor(const Settings& settings) {
  fmt::print("tensorkiln {} on glibc {}\n", kiln_version(), gnu_get_libc_version());
  if (settings.device != "auto") return fmt::print("\n[{}]\n{}", settings.device, describe_device(settings.device));
  std::string taken;
  for (const char* device : {"cpu", "cuda"}) {
    try {
      fmt::print("\n[{}]\n{}", device, describe_device(device));
      taken = device;
    } catch (const Error& error) {
      fmt::print("\n[{}]\n{}\n", device, error.what());
    }
  }
  if (taken.empty()) throw Error("no device can be used");
  fmt::print("\nThe device `auto` takes {}. A GPU needs compute capability 7.5 and NVIDIA's driver 580, or later.\n",
             taken);
}

}  // namespace kiln::cli

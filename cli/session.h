#pragma once

#include "commands.h"
#include "npy.h"

namespace kiln::cli {

struct NamedFile {
  std::string name;
  std::string path;
};

/// NAME=FILE, or a file alone, whose name is left empty.
NamedFile parse_input(const std::string& argument);

/// The engine and the input files that a command line names.
struct Session {
  /// An input file with no name takes that of the engine's input at its position.
  explicit Session(const Settings& settings, const std::vector<Array>& calibration_sample = {});
  /// Adds the inputs that are still missing, from raw files or made up.
  void make_up_inputs(const Settings& settings);

  std::vector<HostArray> inputs;
  Engine engine;
};

/// A session's inputs, copied to its engine's device.
struct Placed {
  explicit Placed(const Session& session);

  std::vector<Tensor> tensors;
  std::vector<Array> inputs;
};

std::vector<std::string> warnings_so_far();
std::vector<Array> views_of(const std::vector<HostArray>& arrays);
/// "float32[batch, 3]"
std::string type_of(const Port& port);
std::string type_of(const Array& array);

}  // namespace kiln::cli

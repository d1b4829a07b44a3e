#include "cpu/forks.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/format.h"

namespace kiln::cpu {
namespace {

std::string text_of(const std::string& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

/// See proc_pid_stat(5): the flags are the seventh field after the program's name.
bool is_forked_without_exec() {
  constexpr uint64_t kForkNoExec = 0x40;
  const std::string status = text_of("/proc/self/stat");
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  uint64_t flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

const bool kIsLate = is_forked_without_exec() && text_of(format("/proc/{}/maps", getppid())).contains("/libgomp.so.1");

}  // namespace

bool may_have_lost_openmp_threads() { return kIsLate; }

}  // namespace kiln::cpu

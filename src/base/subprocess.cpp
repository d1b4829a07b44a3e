#include "base/subprocess.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace kiln {
namespace {

/// A nameless file in memory. Unlike a pipe, it never makes either side wait.
class Channel {
 public:
  explicit Channel(std::string_view text = {}) : descriptor_(memfd_create("tensorkiln", MFD_CLOEXEC)) {
    if (descriptor_ >= 0 && pwrite(descriptor_, text.data(), text.size(), 0) == std::ssize(text)) return;
    const std::string reason = std::generic_category().message(errno);
    close(descriptor_);
    fail("cannot make a file in memory: {}", reason);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  std::string text() const {
    std::string text(lseek(descriptor_, 0, SEEK_END), '\0');
    if (pread(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) fail("cannot read a file in memory");
    return text;
  }

 private:
  int descriptor_;
};

/// The child inherits no other files, and has a process group of its own, so that Ctrl-C is left to the parent.
pid_t spawn(std::span<const std::string> arguments, std::span<const Channel, 3> standard) {
  std::vector<char*> words;
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < 3; ++stream)
    posix_spawn_file_actions_adddup2(&actions, standard[stream].descriptor(), stream);
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, words.front(), &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}", arguments.front(), std::generic_category().message(error));
  return child;
}

}  // namespace

std::string run_program(std::span<const std::string> arguments, std::string_view input) {
  const std::array standard{Channel(input), Channel(), Channel()};
  const pid_t child = spawn(arguments, standard);
  int status = 0;  // It stays so where the host program ignores SIGCHLD, or reaps every child itself.
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) fail("{} was ended by signal {}", arguments.front(), WTERMSIG(status));
  std::string output = standard[STDOUT_FILENO].text();
  if (status != 0 || output.empty()) fail("{}", standard[STDERR_FILENO].text());
  return output;
}

}  // namespace kiln

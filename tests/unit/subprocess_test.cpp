#include "base/subprocess.h"

#include <gmock/gmock.h>

#include <csignal>
#include <vector>

#include "base/error.h"

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string run_shell(const std::string& script, std::string_view input = "") {
  return run_program(std::vector<std::string>{"/bin/sh", "-c", script}, input);
}

TEST(Subprocess, PassesMoreThanAPipeHolds) {
  const std::string bytes = std::string(1 << 20, '\0') + "end";
  EXPECT_EQ(run_shell("echo noise >&2; cat", bytes), bytes);
}

TEST(Subprocess, SaysWhyAProgramFailed) {
  EXPECT_THAT([] { run_shell("echo part; echo reason >&2; exit 1"); }, ThrowsMessage<Failure>(HasSubstr("reason")));
  EXPECT_THAT([] { run_shell("echo part; kill -9 $$"); }, ThrowsMessage<Failure>(HasSubstr("signal 9")));
  EXPECT_THAT([] { run_program(std::vector<std::string>{"/no/program"}, ""); },
              ThrowsMessage<Failure>(HasSubstr("cannot start /no/program")));
}

TEST(Subprocess, WorksInAProgramThatIgnoresItsChildren) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(run_shell("sleep 0.05; echo late"), "late\n");
  EXPECT_THAT([] { run_shell("echo reason >&2; exit 1"); }, ThrowsMessage<Failure>(HasSubstr("reason")));
  std::signal(SIGCHLD, before);
}

}  // namespace
}  // namespace kiln

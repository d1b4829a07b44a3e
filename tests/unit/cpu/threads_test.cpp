#include "cpu/threads.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/error.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kMuchWork = 1 << 20;

bool runs_each_job_once(int64_t count) {
  std::vector<std::atomic<int>> runs(count * 3);
  parallel_for(count, kMuchWork,
               [&](int64_t job) { parallel_for(3, kMuchWork, [&](int64_t inner) { ++runs[job * 3 + inner]; }); });
  return std::ranges::all_of(runs, [](const auto& times) { return times == 1; });
}

TEST(CpuThreads, EachJobRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    const ThreadScope scope(threads);
    EXPECT_TRUE(runs_each_job_once(1000));
    with_crew([&] {
      EXPECT_EQ(thread_count(), threads);
      for (int64_t count = 0; count < 400; ++count) ASSERT_TRUE(runs_each_job_once(count));
    });
  }
}

TEST(CpuThreads, FailureReachesTheCaller) {
  const ThreadScope scope(3);
  const auto job = [](int64_t index) {
    if (index == 77) fail("job {}", index);
  };
  EXPECT_THROW(parallel_for(100, kMuchWork, job), Failure);
  EXPECT_TRUE(runs_each_job_once(100));
}

TEST(CpuThreads, ScopeRestoresTheCount) {
  const int before = thread_count();
  { const ThreadScope scope(before + 1); }
  EXPECT_EQ(thread_count(), before);
}

TEST(CpuThreads, ForkedChildHasThreadsOfItsOwn) {
  const ThreadScope scope(2);
  ASSERT_TRUE(runs_each_job_once(100));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(runs_each_job_once(100) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace kiln::cpu

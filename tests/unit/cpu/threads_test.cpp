#include "cpu/threads.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <thread>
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
    const auto check = [&] {
      EXPECT_EQ(thread_count(), threads);
      for (int64_t count = 0; count < 400; ++count) ASSERT_TRUE(runs_each_job_once(count));
    };
    const ThreadScope own(threads);
    check();
    const ThreadScope shared(threads, Helpers::OpenMp);
    EXPECT_TRUE(runs_each_job_once(1000));
    with_openmp_crew(check);
  }
}

TEST(CpuThreads, SleepingHelpersWakeForTheNextJobs) {
  const ThreadScope scope(2);
  for (int round = 0; round < 3; ++round) {
    std::latch both(2);  // Neither job ends until the other has started.
    std::array<std::thread::id, 2> workers;
    parallel_for(2, kMuchWork, [&](int64_t job) {
      workers[job] = std::this_thread::get_id();
      both.arrive_and_wait();
    });
    EXPECT_NE(workers[0], workers[1]);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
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
  {
    const ThreadScope scope(before + 1);
  }
  EXPECT_EQ(thread_count(), before);
}

TEST(CpuThreads, ForkedChildHasThreadsOfItsOwn) {
  for (const Helpers helpers : {Helpers::Own, Helpers::OpenMp}) {
    const ThreadScope scope(2, helpers);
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
}

}  // namespace
}  // namespace kiln::cpu

#include "compiler/runner.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "ir/text.h"

namespace kiln {
namespace {

struct Record {
  int plans_made = 0;
  int plans_alive = 0;
  Stream stream;
  Call::Mode mode{};
};

class RecordingPlan : public Plan {
 public:
  explicit RecordingPlan(Record& record) : record_(record) { ++record.plans_made, ++record.plans_alive; }
  ~RecordingPlan() override { --record_.plans_alive; }
  void enqueue(const Call& call) override { record_.stream = call.stream, record_.mode = call.mode; }
  int64_t working_bytes() const override { return 0; }
  Bindings finish() override { return {}; }
  std::vector<double> profile() override { return {}; }

 private:
  Record& record_;
};

/// Poses as CUDA device 0, and computes nothing.
class RecordingDevice : public Backend, public Program, public Executor {
 public:
  explicit RecordingDevice(Record& record) : record_(record) {}
  int device() const override { return 0; }
  std::vector<std::pair<std::string, std::string>> describe() const override { return {}; }
  Target target(Precision) const override { return {}; }
  std::unique_ptr<Program> compile(const Graph&, const CompileSettings&) override { return nullptr; }
  std::shared_ptr<void> allocate(int64_t bytes, Stream) override { return allocate_host(bytes); }
  std::shared_ptr<void> reserve(int64_t bytes) override { return allocate_host(bytes); }
  void copy(Buffer, Buffer, int64_t) override {}
  std::unique_ptr<Executor> make_executor(Allocator) const override {
    return std::make_unique<RecordingDevice>(record_);
  }
  std::vector<StepDescription> steps() const override { return {}; }
  std::unique_ptr<Plan> plan(const Bindings&) override { return std::make_unique<RecordingPlan>(record_); }

 private:
  Record& record_;
};

class RunnerTest : public testing::Test {
 protected:
  Tensor run(int64_t length, int device = kHost, void* stream = nullptr) {
    std::vector<float> x(length);
    const Argument input{"x", x.data(), DType::F32, device, {&length, 1}};
    return runner_.run({{&input, 1}, {}, stream}).at(0);
  }

  Record record_;
  RecordingDevice device_{record_};
  Signature signature_{*parse_graph("%x = input \"x\" f32[n]\n%y = negate %x\noutput \"y\" %y")};
  Runner runner_{signature_, device_, device_, allocate_host};
};

TEST_F(RunnerTest, KeepsTheMostRecentlyUsedPlans) {
  for (int length = 1; length <= 1000; ++length) {
    run(0);
    EXPECT_EQ(run(length).shape(), Integers{length});
  }
  EXPECT_EQ(record_.plans_made, 1001);
  EXPECT_EQ(record_.plans_alive, Runner::kMostPlans);
}

TEST_F(RunnerTest, OutputsAndStreamsFollowTheInputs) {
  EXPECT_EQ(run(2).device(), kHost);
  EXPECT_EQ(record_.stream, std::nullopt);
  EXPECT_EQ(run(2, 0).device(), 0);
  EXPECT_EQ(record_.stream, Stream(nullptr));
  run(2, kHost, this);
  EXPECT_EQ(record_.stream, Stream(this));
  EXPECT_THROW(run(2, 1), Failure);
}

Integers guess(const std::string& requirements, const Profile& profile = {}) {
  const Signature signature(*parse_graph(requirements + "\n%x = input \"x\" f32[n, c, h, w]"));
  return evaluate(signature.inputs()[0].type.shape, signature.optimum(profile));
}

TEST(SizeGuess, MovesAsLittleAsTheRequirementsAllow) {
  EXPECT_EQ(guess("require c == 3"), (Integers{1, 3, 224, 224}));
  EXPECT_EQ(guess("require c == 3\nrequire h <= 77\nrequire 44100 <= w"), (Integers{1, 3, 77, 44100}));
  EXPECT_EQ(guess("require c == 3\nrequire floor(h, 16)*floor(w, 16) == 576"), (Integers{1, 3, 384, 384}));
  EXPECT_EQ(guess("require c == 3\nrequire 100*floor(h, 100) == h\nrequire 201 <= h"), (Integers{1, 3, 300, 224}));
  EXPECT_THROW(guess("require c == 3\nrequire c == 4"), Failure);
}

}  // namespace
}  // namespace kiln

// Fails each allocation of a build, a save, a first run and a refit in turn. Arguments: a device, a path to save to,
// how many allocations of a build to step over, and models whose one input is float32[n, 3].
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <tensorkiln/tensorkiln.hpp>

namespace {

std::atomic<int64_t> live = 0, until_failure = -1;

void expect(bool holds, const char* what, int64_t number) {
  if (holds) return;
  std::fprintf(stderr, "%s, at allocation %ld. Last error: %s\n", what, number, kiln_last_error());
  std::_Exit(1);
}

/// `work` is given what it may use of a new `fixture`. `check` follows each failure. Gives how many there were.
template <typename Fixture, typename Work, typename Check>
int64_t starve(int64_t stride, const Fixture& fixture, const Work& work, const Check& check) {
  const auto attempt = [&](int64_t number) {
    auto held = fixture();
    until_failure = number;
    try {
      work(held);
    } catch (const kiln::Error& error) {
      expect(error.status() == KILN_OUT_OF_MEMORY, "the status is not KILN_OUT_OF_MEMORY", number);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): one of this program's own.
    }
    const bool has_failed = until_failure.exchange(-1) < 0;
    check(held, number);
    return has_failed;
  };
  attempt(-1);  // For what the process keeps once it is made.
  for (int64_t number = 0, failures = 0;; number += stride, ++failures) {
    const int64_t before = live;
    if (!attempt(number)) return failures;
    // The first message on a thread is kept too, so only a second loss is a leak.
    if (const int64_t after = live; after > before) expect(attempt(number) && live <= after, "memory leaked", number);
  }
}

std::vector<float> answer(const kiln::Engine& engine) {
  static constexpr float kX[] = {1, 2, 1, -3, 0, 2};
  static constexpr int64_t kShape[] = {2, 3};
  const std::vector<kiln::Tensor> outputs = engine.run({kiln::array(nullptr, kX, KILN_FLOAT32, kShape)});
  const std::span<float> y = outputs.front().elements<float>();
  return {y.begin(), y.end()};
}

}  // namespace

void* operator new(size_t bytes) {
  void* memory = until_failure >= 0 && until_failure-- == 0 ? nullptr : std::malloc(bytes + 1);
  if (memory == nullptr) throw std::bad_alloc();
  ++live;
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  live -= memory != nullptr ? 1 : 0;
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }

int main(int count, char** arguments) {
  const int64_t stride = std::strtol(arguments[3], nullptr, 10);
  for (const char* model : std::span(arguments, count).subspan(4)) {
    const auto build = [&] { return kiln::Engine::compile(model, {.device = arguments[1], .cache_dir = ""}); };
    const std::vector<float> wanted = answer(build());
    const auto check = [&](const kiln::Engine& engine, int64_t number) {
      expect(answer(engine) == wanted, "the answer is wrong", number);
    };
    const auto check_file = [&](const kiln::Engine& /*saved*/, int64_t number) {
      check(kiln::Engine::load(arguments[2], {.device = arguments[1]}), number);
    };
    const auto save = [&](const kiln::Engine& engine) { engine.save(arguments[2]); };
    const auto rebuild = [&](kiln::Engine& engine) { engine = build(); };
    const auto refit = [&](kiln::Engine& engine) { engine.refit_from(model); };
    std::printf("%ld %ld %ld %ld\n", starve(1, build, answer, check), starve(1, build, save, check_file),
                starve(stride, build, rebuild, check), starve(stride, build, refit, check));
  }
}

// Candidates are first timed alone. Where steps are so short that their neighbours and cold weights decide, the best
// few are then tried in the whole graph.
#include "cuda/tuner.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

constexpr double kShortStep = 0.03;  // Milliseconds.
constexpr double kShortGraph = 2.0;
constexpr size_t kFinalists = 4;
constexpr int kNearlyAsFast = 4;  // Of the candidates that are listed first.

std::vector<SharedCandidate> share(Candidates candidates) {
  std::vector<SharedCandidate> shared;
  for (Candidate& candidate : candidates) shared.push_back(std::make_shared<const Candidate>(std::move(candidate)));
  return shared;
}

bool is_library(const Candidate& candidate) {
  return candidate.name.starts_with("cublas") || candidate.name.starts_with("cudnn");
}

std::vector<SharedCandidate> offered_candidates(const Problem& problem) {
  std::vector<SharedCandidate> candidates = share(list_candidates(problem));
  const char* choice = std::getenv("TENSORKILN_METHOD");
  if (choice == nullptr) return candidates;
  if (*choice == '#') return {candidates[std::strtoul(choice + 1, nullptr, 10) % candidates.size()]};
  const auto is_other = [&](const SharedCandidate& candidate) { return !candidate->name.starts_with(choice); };
  if (!std::ranges::all_of(candidates, is_other)) std::erase_if(candidates, is_other);
  return candidates;
}

/// Compiling takes most of a build, so the more families there are, the fewer candidates of each sort each may try.
void shorten(std::vector<SharedCandidate>& candidates, size_t families) {
  constexpr size_t kMostKernels = 140, kFewFamilies = 16;
  if (families <= kFewFamilies) return;
  const bool leads_with_own = !is_library(*candidates.front());
  size_t own = std::max<size_t>(kMostKernels / families, 1), joined = own > 3 ? 2 : 1;
  size_t libraries = !leads_with_own ? own + 1 : own > 2 ? 1 : 0;
  for (SharedCandidate& candidate : std::exchange(candidates, {})) {
    size_t& left = is_library(*candidate) ? libraries : candidate->runs_sequel ? joined : own;
    if (left == 0) continue;
    --left;
    candidates.push_back(std::move(candidate));
  }
}

/// A candidate for every step of a family.
struct Contender {
  SharedCandidate candidate;
  std::optional<Invocation> invocation = std::nullopt;
  std::vector<Method> methods = {};
  double milliseconds = 0;
};

struct Family {
  std::vector<int> steps;
  std::string cache_key = {};
  /// The best so far is first.
  std::vector<Contender> contenders = {};
  bool is_timed = false;
};

class Tuner {
 public:
  Tuner(const Setting& setting, const Problems& problems, Loader& loader, const CompileSettings& settings)
      : setting_(setting), problems_(problems), loader_(loader), settings_(settings), sizes_(settings.optimum) {
    for (std::vector<int>& steps : problems.families()) {
      if (!problems.is_idle(steps.front(), sizes_)) families_.push_back({std::move(steps)});
    }
  }

  std::vector<std::optional<Method>> run() {
    in_parallel(families_, [&](Family& family) { gather_contenders(family); });
    bind_contenders();
    const bool is_open = sizes_are_valid() && std::ranges::any_of(families_, [](const Family& family) {
                           return family.contenders.size() > 1;
                         });
    if (is_open) {
      load(false);
      prepare_scratch();
      for (size_t index = 0; index < families_.size(); ++index) {
        report(Severity::Progress, format("timing kernels: {} of {}", index + 1, families_.size()));
        if (families_[index].contenders.size() > 1) time_alone(families_[index]);
      }
    }
    load(true);
    if (is_open) time_together();

    std::vector<std::optional<Method>> winners(setting_.schedule.steps.size());
    for (Family& family : families_) {
      if (settings_.cache != nullptr)
        settings_.cache->store(family.cache_key, family.contenders.front().candidate->name);
      for (Method& method : family.contenders.front().methods) winners[method.step] = std::move(method);
    }
    return winners;
  }

 private:
  /// A stage's sizes are guessed, and no kernel may run at a wrong guess.
  bool sizes_are_valid() const {
    return std::ranges::all_of(setting_.schedule.slots.front().value.graph().requirements(),
                               [&](const Requirement& each) { return each.holds(sizes_); });
  }

  void report(Severity severity, const std::string& message) const {
    if (settings_.log) settings_.log(severity, message);
  }

  template <typename Items, typename Job>
  void in_parallel(Items& items, Job job) const {
    run_jobs(std::ssize(items), [&](int64_t index) {
      const CurrentContext current(setting_.device.context);
      job(items[index]);
    });
  }

  void gather_contenders(Family& family) const {
    const int step = family.steps.front();
    std::vector<SharedCandidate> candidates = offered_candidates(problems_.at(step, sizes_));
    shorten(candidates, families_.size());
    std::string key =
        format("choice {} {} {}", setting_.device.name, setting_.device.driver_version, problems_.signature(step));
    for (const auto& [name, range] : sizes_) key += format(" {}={}", name, range.high);
    for (const SharedCandidate& candidate : candidates) key += " " + candidate->name;
    family.cache_key = fingerprint(key);
    if (const auto chosen = settings_.cache != nullptr ? settings_.cache->find(family.cache_key) : std::nullopt) {
      std::erase_if(candidates, [&](const SharedCandidate& candidate) { return candidate->name != *chosen; });
    }
    for (SharedCandidate& candidate : candidates) family.contenders.push_back({std::move(candidate)});
  }

  void bind_contenders() {
    std::vector<Contender*> all;
    for (Family& family : families_) {
      for (Contender& contender : family.contenders) all.push_back(&contender);
    }
    in_parallel(all, [&](Contender* contender) {
      try {
        contender->invocation = contender->candidate->bind(sizes_);
      } catch (const Failure& failure) {
        // A missing library is an error only for a step that nothing else can run, and that is found below.
        report(Severity::Debug, format("{} is left out: {}", contender->candidate->name, failure.what()));
      }
    });
    for (Family& family : families_) {
      std::erase_if(family.contenders, [](const Contender& contender) { return !contender.invocation; });
      if (!family.contenders.empty()) continue;
      const SharedCandidate fallback = usable_candidate(problems_.at(family.steps.front(), sizes_));
      family.contenders.push_back({fallback, fallback->bind(sizes_)});
    }
  }

  /// Loads each contender for the first step of its family, or for all of them.
  void load(bool all_steps) {
    std::vector<Method*> missing;
    for (Family& family : families_) {
      for (Contender& contender : family.contenders) {
        contender.methods.reserve(family.steps.size());
        while (contender.methods.size() < (all_steps ? family.steps.size() : 1)) {
          missing.push_back(
              &contender.methods.emplace_back(Method{family.steps[contender.methods.size()], contender.candidate}));
        }
      }
    }
    report(Severity::Progress, format("compiling kernels and packing weights for {} candidates", missing.size()));
    loader_.load(missing, settings_.cache);
  }

  /// Inputs are ones, so that nothing is masked or dropped. The steps' indices are checked, so any contents are safe.
  void prepare_scratch() {
    scratch_.emplace(setting_, settings_.allocate);
    for (const Slot& slot : setting_.schedule.slots) {
      void*& address = addresses_.emplace_back();
      if (slot.kind != Slot::Kind::Input && slot.kind != Slot::Kind::Output) continue;
      address = buffers_.emplace_back(settings_.allocate(slot.byte_count(sizes_))).get();
      if (slot.kind == Slot::Kind::Output) continue;
      const Tensor ones(slot.value.dtype(), largest_shape(slot.value.shape(), sizes_));
      dispatch(ones.dtype(), [&]<typename T>(T) { std::fill_n(ones.data<T>(), ones.count(), T(1)); });
      copy_memory(address, ones.data(), ones.byte_count());
    }
    Integers counts;
    for (const std::string& symbol : setting_.device_symbols) counts.push_back(sizes_.at(symbol).high);
    copy_memory(scratch_->device_sizes.get(), counts.data(), std::ssize(counts) * int64_t{sizeof(int64_t)});
  }

  double time(std::span<const Work> work, int launches) {
    return Recording(setting_, *scratch_, sizes_, work, addresses_).time(scratch_->stream.get(), launches);
  }

  /// The best time of the sequel, if some contender saves it.
  double time_of_sequel(const Family& family) {
    const auto saves = [](const Contender& contender) { return contender.candidate->runs_sequel; };
    if (std::ranges::none_of(family.contenders, saves)) return 0;
    const int sequel = setting_.schedule.steps[family.steps.front()].sequel.value();
    const auto own = std::ranges::find_if(
        families_, [&](const Family& other) { return std::ranges::contains(other.steps, sequel); });
    if (own == families_.end()) return 0;
    time_alone(*own);
    return own->contenders.front().milliseconds;
  }

  void time_alone(Family& family) {
    if (std::exchange(family.is_timed, true)) return;
    std::vector<Contender>& contenders = family.contenders;
    const double sequel = time_of_sequel(family);
    double best = INFINITY;
    for (Contender& contender : contenders) {
      const Work work{&contender.methods.front(), *contender.invocation};
      contender.milliseconds = time({&work, 1}, 1);
      // Repeats hide the cost of launching a graph. They are wasted on a candidate that is far behind.
      const int repeats = contender.milliseconds < 2 * kShortStep ? 8 : 1;
      if (contender.milliseconds < 2 * best + kShortStep)
        contender.milliseconds = time(std::vector(repeats, work), 5) / repeats;
      // A burst does not show what a long step costs at the power limit, so a near tie goes to the expected order.
      if (contender.milliseconds > kShortStep)
        contender.milliseconds *= 1 + 0.01 * static_cast<double>(std::min<int64_t>(&contender - contenders.data(), 3));
      if (!contender.candidate->runs_sequel) contender.milliseconds += sequel;
      best = std::min(best, contender.milliseconds);
      report(Severity::Debug, format("step {} alone: {} {:.2f} us", family.steps.front(), contender.candidate->name,
                                     contender.milliseconds * 1e3));
    }
    std::ranges::stable_sort(contenders, {}, &Contender::milliseconds);
    std::erase_if(contenders, [&](const Contender& contender) { return contender.milliseconds > 1.6 * best; });
    contenders.resize(std::min(contenders.size(), best < kShortStep ? kFinalists : 1));
  }

  double time_whole_graph() {
    std::vector<Work> work;
    for (const Family& family : families_) {
      const Contender& best = family.contenders.front();
      for (const Method& method : best.methods) work.push_back({&method, *best.invocation});
    }
    put_in_order(work, setting_.schedule);
    return time(work, 9);
  }

  void time_together() {
    double best = time_whole_graph();
    if (best > kShortGraph) return;
    report(Severity::Progress, "timing kernels together");
    for (Family& family : families_) {
      for (size_t rival = 1; rival < family.contenders.size(); ++rival) {
        std::swap(family.contenders[0], family.contenders[rival]);
        const double milliseconds = time_whole_graph();
        report(Severity::Debug, format("step {} together: {} {:+.2f} us", family.steps.front(),
                                       family.contenders[0].candidate->name, (milliseconds - best) * 1e3));
        if (milliseconds >= best) std::swap(family.contenders[0], family.contenders[rival]);
        best = std::min(best, milliseconds);
      }
    }
  }

  const Setting& setting_;
  const Problems& problems_;
  Loader& loader_;
  const CompileSettings& settings_;
  const Bindings& sizes_;
  std::vector<Family> families_;
  std::optional<Scratch> scratch_;
  std::vector<std::shared_ptr<void>> buffers_;
  std::vector<void*> addresses_;
};

}  // namespace

SharedCandidate expected_candidate(const Problem& problem, const Candidate& held) {
  const std::vector<SharedCandidate> candidates = offered_candidates(problem);
  const auto shares_weights = [&](const SharedCandidate& candidate) {
    return !candidate->runs_sequel && !held.constants.empty() &&
           std::ranges::equal(candidate->constants, held.constants, {}, &Packing::layout, &Packing::layout) &&
           candidate->kernels.size() == candidates.front()->kernels.size();
  };
  const auto thrifty = std::ranges::find_if(candidates, shares_weights);
  return thrifty != candidates.end() && thrifty - candidates.begin() < kNearlyAsFast ? *thrifty : candidates.front();
}

SharedCandidate usable_candidate(const Problem& problem) {
  for (const SharedCandidate& candidate : offered_candidates(problem)) {
    if (candidate->bind(problem.sizes)) return candidate;
  }
  return share(loop_candidates(problem)).front();
}

std::vector<std::optional<Method>> tune(const Setting& setting, const Problems& problems, Loader& loader,
                                        const CompileSettings& settings) {
  return Tuner(setting, problems, loader, settings).run();
}

}  // namespace kiln::cuda

#pragma once

#include <tensorkiln/tensorkiln.h>

#include <atomic>
#include <list>
#include <mutex>

#include "compiler/engine.h"

namespace kiln {

/// Spells things out in C structs, and owns what they point to.
class Description {
 public:
  Description() = default;
  explicit Description(const Engine& engine);

  const kiln_engine_info& info() const { return info_; }
  /// With no sizes, dynamic ones have the optimum 0.
  kiln_port* add(const std::vector<Port>& ports, const Bindings* optimum);
  bool operator==(const Description& other) const { return texts_ == other.texts_; }

 private:
  const char* keep(std::string text) { return texts_.emplace_back(std::move(text)).c_str(); }
  template <typename T>
  T* keep(std::vector<T> list);

  kiln_engine_info info_{};
  std::list<std::string> texts_;
  std::vector<std::shared_ptr<void>> lists_;
};

/// What an engine has been described as. Callers may hold pointers into any of it. Thread-safe.
class Descriptions {
 public:
  explicit Descriptions(const Engine& engine) : engine_(engine) { refresh(); }

  const kiln_engine_info& latest() const { return latest_.load()->info(); }
  bool awaits_variant() const { return awaits_variant_; }
  /// Describes the first variant, if that has been built by now.
  void catch_up() {
    if (engine_.main()) refresh();
  }
  /// After a refit.
  void refresh();

 private:
  const Engine& engine_;
  std::mutex mutex_;
  std::list<Description> all_;
  std::atomic<const Description*> latest_;
  std::atomic<bool> awaits_variant_;
};

}  // namespace kiln

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// Collects what keeps a model from being imported, so that one error can list it all.
class Blockers {
 public:
  /// Runs `action`. If it fails, records why and where, and returns false.
  bool attempt(const std::string& place, const std::function<void()>& action);
  /// Fails with every blocker, if there is one. Otherwise tidies the graph, which is then ready for the passes.
  void finish(Graph& graph);

 private:
  struct Blocker {
    std::string reason;
    std::vector<std::string> places;
  };

  std::vector<Blocker> blockers_;
};

}  // namespace kiln

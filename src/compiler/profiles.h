#pragma once

#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "compiler/signature.h"

namespace kiln {

/// Profiles that cover the samples. `strategy` is one of TF-TRT's, in any case: "Range", "Optimal", "Range+Optimal" or
/// "ImplicitBatchModeCompatible". Empty text is "Range" with the sample of median size as the optimum.
std::vector<Profile> profiles_of(const std::vector<Sample>& samples, std::string_view strategy);

/// Checks every profile, and gives the sizes to tune for: at least one set, with the first profile's first. An optimum
/// is left out if it is about as large as an earlier one.
std::vector<Bindings> choose_optima(const Signature& signature, const std::vector<Profile>& profiles);

}  // namespace kiln

# Parsing the standard library would take a third of a build, so it is precompiled. No header of the project's is.

set(KILN_STANDARD_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <format> <functional> <map> <memory> <mutex> <numeric>
  <optional> <ranges> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>)

# kiln_precompile(TARGET [HEADER...]). Targets share one precompiled header, unless their options or headers differ.
function(kiln_precompile target)
  if(target STREQUAL "kiln_base" OR ARGN)
    target_precompile_headers(${target} PRIVATE ${KILN_STANDARD_HEADERS} ${ARGN})
  else()
    target_precompile_headers(${target} REUSE_FROM kiln_base)
  endif()
endfunction()

# Most of the time that a source takes to compile goes to its headers and their templates. These two save that.

# kiln_merge_sources(TARGET) compiles the sources of each folder as one, so names local to a file must be unique in its
# folder. A source with options of its own is left apart.
function(kiln_merge_sources target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${folder}_sources")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KILN_MERGE_SOURCES} UNITY_BUILD_MODE GROUP)
endfunction()

# No header of the project's is precompiled.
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

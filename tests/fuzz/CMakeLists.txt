# The fuzz targets. Any build parses them, for clang-tidy; only one with KILN_SANITIZE can link them.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL exercise.cpp targets.cpp ../../cli/npy.cpp ../../cli/shapes.cpp)
add_library(fuzz_support OBJECT EXCLUDE_FROM_ALL message.cpp mutator.cpp sealing.cpp)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzz_targets PUBLIC tensorkiln)

if(KILN_SANITIZE)
  target_compile_options(fuzz_support PRIVATE -fno-sanitize=all -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_targets fuzz_support)
  # -fsanitize=fuzzer would link the C++ library ahead of the sanitizers' runtime, which must come first.
  target_link_libraries(fuzzer PRIVATE ${KILN_SANITIZER_RUNTIME}/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

if(NOT KILN_CPU)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/onednn.cmake)
set_target_properties(DNNL::dnnl PROPERTIES IMPORTED_GLOBAL ON)

kiln_layer(cpu kiln_runtime)
target_link_libraries(kiln_cpu PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
kiln_precompile(kiln_cpu <omp.h>)
# Each of these includes itself, once for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Integer ops wrap, and nothing reads errno or the floating-point flags: with that the loops can be vectorised.
set_source_files_properties(simd/loops.cpp PROPERTIES COMPILE_OPTIONS "-fwrapv;-fno-math-errno;-fno-trapping-math"
                                                      SKIP_PRECOMPILE_HEADERS ON)

if(NOT KILN_CPU)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/onednn.cmake)
set_target_properties(DNNL::dnnl PROPERTIES IMPORTED_GLOBAL ON)

kiln_layer(cpu kiln_runtime)
target_link_libraries(kiln_cpu PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
kiln_precompile(kiln_cpu <omp.h>)
# Integer ops wrap, and nothing reads errno or the floating-point flags: with that the loops can be vectorised.
set_source_files_properties(simd/loops.cpp PROPERTIES COMPILE_OPTIONS "-fwrapv;-fno-math-errno;-fno-trapping-math"
                                                      SKIP_PRECOMPILE_HEADERS ON)

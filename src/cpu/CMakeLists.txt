if(NOT KILN_CPU)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/onednn.cmake)
set_target_properties(DNNL::dnnl PROPERTIES IMPORTED_GLOBAL ON)

kiln_layer(cpu kiln_runtime)
target_link_libraries(kiln_cpu PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)

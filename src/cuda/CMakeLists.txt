# libtensorkiln_cuda.so, and the program that compiles its kernels. They link no CUDA library: each is loaded when first needed.
include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
if(NOT KILN_CUDA OR NOT KILN_CUDA_INCLUDE OR NOT KILN_CUDNN_INCLUDE)
  message(STATUS "The CUDA back end is left out: it needs the option KILN_CUDA and the headers of CUDA 13 and cuDNN 9")
  return()
endif()
set(CMAKE_BUILD_RPATH ${KILN_CUDA_RPATH})

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cuh kernels/*.h)
foreach(shared ordering phase roi_bins scalar)
  list(APPEND kernels ${PROJECT_SOURCE_DIR}/src/base/${shared}.h)
endforeach()
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernels}" -DOUTPUT=embedded_headers.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${kernels} embed.cmake
  VERBATIM)

add_library(kiln_cuda_loading STATIC dynamic_library.cpp ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
target_include_directories(kiln_cuda_loading SYSTEM PUBLIC ${KILN_CUDA_INCLUDE} ${KILN_CUDNN_INCLUDE})
target_link_libraries(kiln_cuda_loading PUBLIC kiln_base)

add_executable(tensorkiln_nvrtc nvrtc/main.cpp)
target_link_libraries(tensorkiln_nvrtc PRIVATE kiln_cuda_loading)
set_target_properties(tensorkiln_nvrtc PROPERTIES
  OUTPUT_NAME tensorkiln-nvrtc
  RUNTIME_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/lib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(dynamic_library|nvrtc/main)\\.cpp$")
add_library(kiln_cuda OBJECT ${sources})
target_link_libraries(kiln_cuda PUBLIC kiln_cuda_loading kiln_runtime)
kiln_merge_sources(kiln_cuda)
kiln_precompile(kiln_cuda)

add_library(tensorkiln_cuda MODULE)
target_link_libraries(tensorkiln_cuda PRIVATE kiln_cuda)
target_link_options(tensorkiln_cuda PRIVATE -Wl,--exclude-libs,ALL -Wl,--no-undefined)
set_target_properties(tensorkiln_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/lib)
add_dependencies(tensorkiln_cuda tensorkiln_nvrtc)

if(KILN_TESTS)
  add_executable(compile_kernels ${PROJECT_SOURCE_DIR}/tests/tools/compile_kernels.cpp)
  target_link_libraries(compile_kernels PRIVATE kiln_cuda kiln_compiler)
  set_target_properties(compile_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/lib)
endif()

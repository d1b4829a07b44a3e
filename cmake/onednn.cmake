# Finds oneDNN, as the target DNNL::dnnl. The CPU back end runs on its threads, so they must be OpenMP's.

find_package(dnnl 3 CONFIG QUIET HINTS ${Python_SITELIB}/../../..)
if(NOT dnnl_FOUND OR NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
  message(FATAL_ERROR "The CPU back end needs oneDNN 3 built for OpenMP. Run:\n"
                      "  pip install onednn-devel-cpu-gomp\n"
                      "and add that Python environment to CMAKE_PREFIX_PATH, or configure with -DKILN_CPU=OFF.")
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)

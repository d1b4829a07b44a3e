# Finds oneDNN, as the target DNNL::dnnl. The CPU back end runs on its threads, so they must be OpenMP's.

find_package(dnnl 3 CONFIG QUIET HINTS ${Python_SITELIB}/../../..)
if(NOT dnnl_FOUND OR NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
  message(FATAL_ERROR "The CPU back end needs oneDNN 3 built for OpenMP. Run:\n"
                      "  pip install onednn-devel-cpu-gomp\n"
                      "and add that Python environment to CMAKE_PREFIX_PATH, or configure with -DKILN_CPU=OFF.")
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)

# A process holds one library of each soname, and Paddle brings another version of this one. So we link to a copy with
# a name of its own.
find_program(PATCHELF patchelf REQUIRED)
get_target_property(original DNNL::dnnl LOCATION)
file(REAL_PATH ${original} original)
set(soname libtensorkiln_dnnl.so)
set(renamed ${PROJECT_BINARY_DIR}/onednn/${soname})
if(${original} IS_NEWER_THAN ${renamed})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/onednn)
  execute_process(COMMAND ${PATCHELF} --set-soname ${soname} --output ${renamed} ${original} COMMAND_ERROR_IS_FATAL ANY)
endif()
set_target_properties(DNNL::dnnl PROPERTIES
  IMPORTED_CONFIGURATIONS RELEASE IMPORTED_LOCATION_RELEASE ${renamed} IMPORTED_SONAME_RELEASE ${soname})

add_executable(tensorkiln_command bench.cpp commands.cpp main.cpp npy.cpp session.cpp)
target_link_libraries(tensorkiln_command PRIVATE tensorkiln)
target_compile_definitions(tensorkiln_command PRIVATE FMT_HEADER_ONLY)
set_target_properties(tensorkiln_command PROPERTIES
  OUTPUT_NAME tensorkiln
  RUNTIME_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/bin
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH $ORIGIN/../lib)
# Parsing arguments takes no time, and optimising CLI11 takes a while.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

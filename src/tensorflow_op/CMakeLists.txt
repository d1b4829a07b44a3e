add_library(tensorkiln_tensorflow MODULE op.cpp)
target_include_directories(tensorkiln_tensorflow PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tensorkiln_tensorflow PRIVATE tensorkiln ${CMAKE_DL_LIBS})
target_link_options(tensorkiln_tensorflow PRIVATE LINKER:-z,defs)
set_target_properties(tensorkiln_tensorflow PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/lib
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH $ORIGIN)
install(TARGETS tensorkiln_tensorflow LIBRARY DESTINATION lib)

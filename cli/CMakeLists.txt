# The report's page, as two string literals.
set(parts report/page.html report/page.css report/page.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(READ report/page.css style)
file(READ report/page.js script)
file(READ report/page.html page)
set(data ")page\", R\"page(")
string(CONFIGURE "R\"page(${page})page\"" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT "@page@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorkiln_command ${sources})
target_include_directories(tensorkiln_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tensorkiln_command PRIVATE tensorkiln Threads::Threads)
set_target_properties(tensorkiln_command PROPERTIES
  OUTPUT_NAME tensorkiln
  RUNTIME_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}/bin
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH $ORIGIN/../lib)
kiln_merge_sources(tensorkiln_command)

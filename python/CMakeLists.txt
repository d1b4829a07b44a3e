find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers are missing. On Debian or Ubuntu, run:\n  sudo apt-get install python3-dev")
  endif()
  message(STATUS "Leaving out the Python package, which needs Python's headers and nanobind")
  return()
endif()

nanobind_add_module(tensorkiln_python NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tensorkiln arrays.cpp context.cpp
                    interpreter.cpp module.cpp options.cpp operators.cpp paddle.cpp tensorflow.cpp)
target_link_libraries(tensorkiln_python PRIVATE tensorkiln)
kiln_merge_sources(tensorkiln_python)
set_target_properties(tensorkiln_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${KILN_PACKAGE_DIR}
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH $ORIGIN/lib)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     tensorkiln/*.py tensorkiln/*.pyi tensorkiln/py.typed)
foreach(file ${package_files})
  add_custom_command(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${file} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${file}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${file})
endforeach()
list(TRANSFORM package_files PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
add_custom_target(python_package ALL DEPENDS ${package_files})
add_dependencies(python_package tensorkiln_python tensorkiln_tensorflow)

# With the build folder on its path, PyTorch finds the back end as it does in an installed package.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tensorkiln.egg-info)
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry REGEX "^tensorkiln = .*:backend")
string(REPLACE "\"" "" entry "${entry}")
file(WRITE ${metadata}/PKG-INFO "Metadata-Version: 2.1\nName: tensorkiln\nVersion: ${KILN_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${entry}\n")

# Finds what every layer may use, and says how to install what is missing.

find_package(Threads REQUIRED)
find_package(Python 3.11 COMPONENTS Interpreter)

# kiln_require_headers(PURPOSE HEADER...) stops with the command that installs the Debian packages for PURPOSE.
function(kiln_require_headers purpose)
  foreach(header ${ARGN})
    unset(folder)
    find_path(folder ${header} NO_CACHE)
    if(NOT folder)
      file(STRINGS ${PROJECT_SOURCE_DIR}/debian-packages.txt packages REGEX "^[^#]+ ${purpose}$")
      list(TRANSFORM packages REPLACE " .*" "")
      list(JOIN packages " " packages)
      message(FATAL_ERROR "The header ${header} is missing. On Debian or Ubuntu, run:\n"
                          "  sudo apt-get install ${packages}")
    endif()
  endforeach()
endfunction()

kiln_require_headers(build CLI/CLI.hpp hwy/highway.h nlohmann/json.hpp protozero/pbf_reader.hpp xxhash.h)
if(KILN_TESTS)
  kiln_require_headers(test gmock/gmock.h gtest/gtest.h)
endif()

# AddressSanitizer and UBSan. A Release build is for fuzzing: it runs fast, and counts its edges for libFuzzer. A Debug
# build is for the tests: it is made in half the time.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "KILN_SANITIZE needs Clang, for libFuzzer. Configure with -DCMAKE_CXX_COMPILER=clang++-22")
endif()

# The checks of pointers that are left out slow the build, and AddressSanitizer sees what follows from them.
set(checks -fsanitize=address,undefined -fno-sanitize=vptr,function,null,alignment,pointer-overflow,object-size)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -fno-omit-frame-pointer -fsanitize-coverage=inline-8bit-counters,pc-table")
set(CMAKE_CXX_FLAGS_DEBUG "-O0")
add_compile_options(${checks} -fno-sanitize-recover=all -gline-tables-only -D_GLIBCXX_ASSERTIONS)
add_compile_options(-Wno-pass-failed -Wno-bitwise-instead-of-logical) # Both are about loops meant to be vectorised.

# Python loads the library too, so the sanitizers' runtime is a shared one. oneDNN's calls of GCC's OpenMP go to LLVM's,
# which has the same entry points and is linked first.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                OUTPUT_VARIABLE address_sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET address_sanitizer PARENT_PATH KILN_SANITIZER_RUNTIME)
add_link_options(${checks} -shared-libasan LINKER:-rpath,${KILN_SANITIZER_RUNTIME})
set(CMAKE_LINKER_TYPE LLD)

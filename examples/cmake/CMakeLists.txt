cmake_minimum_required(VERSION 4.4)
project(apply LANGUAGES C CXX)

find_package(tensorkiln REQUIRED)

add_executable(apply apply.cpp)
target_compile_features(apply PRIVATE cxx_std_23)
target_link_libraries(apply PRIVATE tensorkiln::tensorkiln)

add_executable(apply_c apply.c)
target_link_libraries(apply_c PRIVATE tensorkiln::tensorkiln)

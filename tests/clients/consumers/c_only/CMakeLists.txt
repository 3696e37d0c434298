# A project with no C++ compiler.
cmake_minimum_required(VERSION 3.21)
project(c_only C)
find_package(weightlift REQUIRED COMPONENTS c)
add_executable(checkpoint_test ../../c/checkpoint_test.c)
target_link_libraries(checkpoint_test PRIVATE weightlift::c)

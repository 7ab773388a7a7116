# A user's project, which tests/end_to_end/test_library.py builds against an installed samesum.
cmake_minimum_required(VERSION 3.22)
project(outside C CXX)

if(NOT TARGET samesum::samesum)
  find_package(samesum 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE samesum::samesum Threads::Threads)
add_executable(from_cpp from_cpp.cc)
target_link_libraries(from_cpp PRIVATE samesum::cpp Threads::Threads)

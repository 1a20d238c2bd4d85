# The core's tests: one GoogleTest program, sinter_tests, which needs no PyTorch.
include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(googletest
  URL https://github.com/google/googletest/archive/refs/tags/v1.17.0.tar.gz
  SYSTEM FIND_PACKAGE_ARGS NAMES GTest)
FetchContent_MakeAvailable(googletest)

file(GLOB test_sources CONFIGURE_DEPENDS tests/core/*.cpp)
set_source_files_properties(${test_sources} PROPERTIES COMPILE_OPTIONS -O1)
add_executable(sinter_tests ${test_sources})
target_link_libraries(sinter_tests PRIVATE sinter_core GTest::gtest_main)

enable_testing()
add_test(NAME core COMMAND sinter_tests)

# The host harness: tests/harness/harness.h.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("int main() { _Float16 x = 0; return x; }" has_float16)
if(SINTER_HARNESS AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND has_float16 AND NOT CMAKE_CROSSCOMPILING)
  add_library(harness OBJECT tests/harness/harness.cpp tests/harness/fibers.cpp)
  target_link_libraries(harness PUBLIC sinter_core)
  target_include_directories(harness PUBLIC tests/harness)
  target_compile_definitions(harness PUBLIC HARNESS_FOLDER="${PROJECT_SOURCE_DIR}/tests/harness")
  function(add_stand_in name compiler)
    file(GLOB sources CONFIGURE_DEPENDS tests/harness/${name}/*.cpp)
    add_library(${name} SHARED ${sources} ${ARGN})
    target_link_libraries(${name} PRIVATE harness)
    target_compile_definitions(${name} PRIVATE HARNESS_COMPILER="${compiler}")
    # libcuda.so.1 is the driver's name, so once that is preloaded the cuda target opens it.
    set_target_properties(${name} PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY harness)
    add_dependencies(sinter_tests ${name})
  endfunction()
  add_stand_in(cuda ${CMAKE_CXX_COMPILER} tests/harness/vulkan_loss.cpp)
  # Only clang knows address spaces.
  find_program(SINTER_CLANG clang++)
  if(SINTER_CLANG)
    add_stand_in(metal ${SINTER_CLANG})
  endif()
endif()

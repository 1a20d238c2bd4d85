# The device: libsinter, built against the PyTorch of the chosen Python. It links neither Python nor libtorch_python.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/find_torch.py
  OUTPUT_VARIABLE found_torch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(GET found_torch 0 torch_root)
list(GET found_torch 1 torch_version)
message(STATUS "Building for PyTorch ${torch_version} in ${torch_root}")
# An upgrade of PyTorch changes this file, and so configures again.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)
find_library(torch_cpu_library torch_cpu PATHS ${torch_root}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(c10_library c10 PATHS ${torch_root}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS src/torch/*.cpp)
add_library(sinter SHARED ${torch_sources})
target_include_directories(sinter SYSTEM PRIVATE ${torch_root}/include)
target_include_directories(sinter PRIVATE include)
target_compile_definitions(sinter PRIVATE AT_PER_OPERATOR_HEADERS)
target_precompile_headers(sinter PRIVATE src/torch/precompiled.h)
if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
  target_compile_options(sinter PRIVATE -include ${PROJECT_SOURCE_DIR}/src/torch/precompiled.h)
endif()
target_link_libraries(sinter PRIVATE sinter_core ${torch_cpu_library} ${c10_library})

# This is never built. It tells clang-tidy how to read the example.
add_library(spirals OBJECT EXCLUDE_FROM_ALL examples/cpp/spirals.cpp)
target_include_directories(spirals SYSTEM PRIVATE include ${torch_root}/include ${torch_root}/include/torch/csrc/api/include)

# An installed package is beside torch.
if(APPLE)
  set(library_rpath "@loader_path/../torch/lib")
else()
  set(library_rpath "$ORIGIN/../torch/lib")
endif()
if(NOT SKBUILD)
  list(APPEND library_rpath ${torch_root}/lib)
endif()
# To rewrite an RPATH at install time, CMake pads it with empty entries, which make the loader search the current
# directory. So the library is linked with its final RPATH.
set_target_properties(sinter PROPERTIES INSTALL_RPATH "${library_rpath}" BUILD_WITH_INSTALL_RPATH ON)

# A wheel's build leaves the source tree alone. Any other build makes python/torch_sinter importable where it is.
if(SKBUILD)
  set(package_folder ${CMAKE_BINARY_DIR})
else()
  set(package_folder ${PROJECT_SOURCE_DIR}/python/torch_sinter)
  set(built_against "\"${torch_root}\"")
endif()
set_target_properties(sinter PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_folder})
file(CONFIGURE OUTPUT ${package_folder}/built_for.txt CONTENT "${torch_version}\n")
# The package's folder is also a prefix for find_package(Sinter).
configure_file(cmake/SinterConfig.cmake.in ${package_folder}/cmake/SinterConfig.cmake @ONLY)
configure_file(include/sinter.h ${package_folder}/include/sinter.h COPYONLY)
install(TARGETS sinter LIBRARY DESTINATION torch_sinter)
install(DIRECTORY ${package_folder}/cmake ${package_folder}/include DESTINATION torch_sinter)
install(FILES ${package_folder}/built_for.txt DESTINATION torch_sinter)

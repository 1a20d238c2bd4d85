# The core: everything below src/torch. It includes none of PyTorch's headers.
find_package(Threads REQUIRED)
find_path(SINTER_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
find_path(SINTER_SHADERC_INCLUDE shaderc/shaderc.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
find_library(SINTER_SHADERC NAMES shaderc_shared shaderc NAMES_PER_DIR HINTS ENV VULKAN_SDK PATH_SUFFIXES lib)
set(has_vulkan FALSE)
if(SINTER_VULKAN_INCLUDE AND SINTER_SHADERC_INCLUDE AND SINTER_SHADERC AND NOT APPLE AND NOT CMAKE_CROSSCOMPILING)
  file(STRINGS ${SINTER_VULKAN_INCLUDE}/vulkan/vulkan_core.h has_vulkan REGEX "define VK_KHR_cooperative_matrix 1")
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/base/*.cpp src/kernel/*.cpp src/target/*.cpp src/plan/*.cpp src/tape/*.cpp)
set(vulkan_sources ${core_sources})
list(FILTER vulkan_sources INCLUDE REGEX "/src/target/vulkan/")
list(FILTER core_sources EXCLUDE REGEX "/src/target/vulkan/")
add_library(sinter_core STATIC ${core_sources})
target_include_directories(sinter_core PUBLIC src PRIVATE ${CMAKE_BINARY_DIR}/embedded)
target_link_libraries(sinter_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Only the headers are needed now. The loader and shaderc are opened at run time.
file(REMOVE ${CMAKE_BINARY_DIR}/has_vulkan)
if(has_vulkan)
  file(TOUCH ${CMAKE_BINARY_DIR}/has_vulkan)  # for the tests
  target_sources(sinter_core PRIVATE ${vulkan_sources})
  set_source_files_properties(${vulkan_sources} src/target/target.cpp PROPERTIES
    COMPILE_DEFINITIONS "SINTER_VULKAN;SINTER_SHADERC=\"${SINTER_SHADERC}\""
    COMPILE_OPTIONS "-isystem${SINTER_VULKAN_INCLUDE};-isystem${SINTER_SHADERC_INCLUDE}")
elseif(NOT APPLE)
  message(NOTICE "Building without the vulkan target, which needs shaderc, and Vulkan's headers from 1.3.255 on")
endif()

# The source that is compiled at run time goes into the library as string literals.
file(GLOB embedded_sources CONFIGURE_DEPENDS src/target/cpu/c/* src/target/*/prelude.*)
foreach(source ${embedded_sources})
  get_filename_component(name ${source} NAME)
  file(READ ${source} content)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@content@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
endforeach()

cmake_minimum_required(VERSION 3.22)
project(reprise VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "An inference runtime for neural networks inside a control loop")

option(REPRISE_WERROR "Treat warnings as errors" OFF)
option(REPRISE_RUNTIME_ONLY "Build libreprise_rt alone, as for a deployment target" OFF)
option(REPRISE_TESTS "Build the C tests" ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${REPRISE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/vulkan.cmake)
include(cmake/instrument.cmake)

function(reprise_sources variable)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  if(NOT REPRISE_CUDA_INCLUDE)
    list(FILTER sources EXCLUDE REGEX "/(devices|targets|tests)/cuda/")
  endif()
  if(NOT REPRISE_VULKAN_INCLUDE)
    list(FILTER sources EXCLUDE REGEX "/(devices|tests)/vulkan/")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

function(reprise_library name)
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  # Before 1.0 each minor release may change the ABI. A wheel cannot hold the links.
  if(NOT SKBUILD)
    set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  endif()
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
                      LINKER:--no-undefined)
endfunction()

reprise_sources(runtime_sources src/base src/program src/runtime)
add_library(runtime_objects OBJECT ${runtime_sources})
target_include_directories(runtime_objects PUBLIC include src)
target_link_libraries(runtime_objects PUBLIC runtime_dependencies)
reprise_library(reprise_rt runtime_objects)

# The examples show deployment, so they get the runtime and no compiler.
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE reprise_rt)
endforeach()

if(REPRISE_RUNTIME_ONLY)
  include(cmake/install.cmake)
  return()
endif()

reprise_sources(compiler_sources src/compiler src/jit)
add_library(compiler_objects OBJECT ${compiler_sources})
target_link_libraries(compiler_objects PUBLIC runtime_objects compiler_dependencies)
reprise_embed(compiler_objects src/compiler/targets/cuda/kernels/*.cu*
              src/compiler/targets/vulkan/kernels/*.glsl)
reprise_library(reprise runtime_objects compiler_objects)

reprise_sources(cli_sources cli)
add_executable(reprise_cli ${cli_sources})
set_target_properties(reprise_cli PROPERTIES OUTPUT_NAME reprise)
set_property(SOURCE src/base/version.c PROPERTY COMPILE_DEFINITIONS
             REPRISE_VERSION="${PROJECT_VERSION}")
reprise_embed(reprise_cli cli/inspect.html)
target_link_libraries(reprise_cli PRIVATE reprise cli_dependencies)

include(cmake/install.cmake)

if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

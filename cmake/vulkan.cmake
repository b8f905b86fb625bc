# The Vulkan back end needs only headers: the loader is opened at run time. Building for it needs
# glslang, which goes into a module of its own. CMAKE_PREFIX_PATH adds places to look for both.
# Next come those that scripts/setup.sh has fetched, in place of any that were found before it did.
set(fetched ${PROJECT_SOURCE_DIR}/.deps/glslang)
if(EXISTS ${fetched} AND NOT REPRISE_SAW_FETCHED_GLSLANG)
  set(REPRISE_SAW_FETCHED_GLSLANG ON CACHE INTERNAL "")
  unset(REPRISE_VULKAN_INCLUDE CACHE)
  unset(REPRISE_GLSLANG_INCLUDE CACHE)
endif()
find_path(REPRISE_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${fetched}/include)
if(REPRISE_VULKAN_INCLUDE)
  target_include_directories(runtime_dependencies SYSTEM INTERFACE ${REPRISE_VULKAN_INCLUDE})
  target_compile_definitions(runtime_dependencies INTERFACE RP_WITH_VULKAN)
else()
  message(STATUS "The Vulkan headers were not found, so the Vulkan back end is left out")
endif()

if(NOT REPRISE_RUNTIME_ONLY)
  find_path(REPRISE_GLSLANG_INCLUDE glslang/Public/resource_limits_c.h HINTS ${fetched}/include)
endif()
if(NOT REPRISE_GLSLANG_INCLUDE)
  message(STATUS "Without glslang, nothing can be built for Vulkan")
  return()
endif()

# Its parts differ from version to version. Those beside the headers are the ones that match them.
cmake_path(GET REPRISE_GLSLANG_INCLUDE PARENT_PATH glslang_root)
set(glslang_parts)
foreach(name glslang glslang-default-resource-limits SPIRV MachineIndependent GenericCodeGen
        OSDependent OGLCompiler HLSL SPIRV-Tools-opt SPIRV-Tools)
  find_library(glslang_${name} ${name} PATHS ${glslang_root} NO_DEFAULT_PATH NO_CACHE
               PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib64 lib)
  if(glslang_${name})
    list(APPEND glslang_parts ${glslang_${name}})
  endif()
endforeach()
add_library(reprise_glslang MODULE src/glslang/module.c)
target_include_directories(reprise_glslang PRIVATE include src)
target_include_directories(reprise_glslang SYSTEM PRIVATE ${REPRISE_GLSLANG_INCLUDE})
target_link_libraries(reprise_glslang PRIVATE -Wl,--start-group ${glslang_parts} -Wl,--end-group stdc++ m)
target_link_options(reprise_glslang PRIVATE -s LINKER:--gc-sections,--as-needed
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
if(glslang_root STREQUAL fetched) # An installation must outlive the checkout.
  set_target_properties(reprise_glslang PROPERTIES INSTALL_RPATH $ORIGIN/reprise)
  foreach(name glslang.so.16 glslang-default-resource-limits.so.16 SPIRV-Tools.so SPIRV-Tools-opt.so)
    file(REAL_PATH ${fetched}/lib/lib${name} library)
    install(FILES ${library} DESTINATION ${CMAKE_INSTALL_LIBDIR}/reprise RENAME lib${name})
  endforeach()
else()
  set_target_properties(reprise_glslang PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
install(TARGETS reprise_glslang DESTINATION ${CMAKE_INSTALL_LIBDIR})
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR})

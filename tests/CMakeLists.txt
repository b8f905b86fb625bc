# Each *_test.c is a cmocka program, left in the build folder's tests/. It can reach the library's
# internals and the helpers: every other C file of its own folder or of support/. A folder that needs
# more, such as a stand-in driver, has a CMakeLists.txt in a subfolder.
add_library(test_dependencies INTERFACE)
reprise_depend(test_dependencies cmocka.h cmocka libcmocka-dev)

# The shared libraries hide their internals, so tests link the same objects. An archive would drop
# the op files, which nothing refers to by name.
add_library(reprise_internals INTERFACE)
target_link_libraries(reprise_internals INTERFACE runtime_objects compiler_objects test_dependencies)
target_sources(reprise_internals INTERFACE $<TARGET_OBJECTS:runtime_objects>
                                           $<TARGET_OBJECTS:compiler_objects>)
target_include_directories(reprise_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

# The reference is most of the kernels' tests' time, so it is optimised even under a sanitizer.
set_source_files_properties(support/reference.c PROPERTIES COMPILE_OPTIONS -O2)

reprise_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources INCLUDE REGEX "_test\\.c$")
foreach(source ${sources})
  get_filename_component(folder ${source} DIRECTORY)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  string(REGEX REPLACE "\\.c$" "" name ${name})
  string(MAKE_C_IDENTIFIER ${name} name)
  file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c support/*.c)
  list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
  add_executable(${name} ${source} ${helpers})
  target_link_libraries(${name} PRIVATE reprise_internals)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()
target_link_options(cpu_squeeze_test PRIVATE -Wl,--wrap=rp_cpu_can_squeeze)

file(GLOB extras CONFIGURE_DEPENDS */*/CMakeLists.txt)
foreach(extra ${extras})
  get_filename_component(folder ${extra} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

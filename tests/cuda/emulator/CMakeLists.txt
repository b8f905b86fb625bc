# The machine that runs CUDA kernels on the CPU, and the stand-in NVRTC that compiles for it.
if(NOT REPRISE_CUDA_INCLUDE)
  return()
endif()

add_library(emulator SHARED copies.c kernel.c matrices.c memory.c tensor_map.c threads.c)
target_include_directories(emulator SYSTEM PUBLIC ${REPRISE_CUDA_INCLUDE})
target_link_libraries(emulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
# The fortified longjmp refuses to change stacks.
target_compile_options(emulator PRIVATE -U_FORTIFY_SOURCE -fno-semantic-interposition)

# Compiled kernels are cached, so their key covers the headers.
file(GLOB headers CONFIGURE_DEPENDS kernel/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(hash "")
foreach(header ${headers})
  file(MD5 ${header} next)
  string(MD5 hash ${hash}${next})
endforeach()

find_program(REPRISE_EMULATOR_COMPILER g++ REQUIRED)
add_library(emulator_nvrtc SHARED nvrtc.c)
target_link_libraries(emulator_nvrtc PUBLIC emulator)
target_include_directories(emulator_nvrtc SYSTEM PRIVATE ${REPRISE_xxhash_INCLUDE})
target_compile_definitions(emulator_nvrtc PRIVATE
  EMULATOR_COMPILER="${REPRISE_EMULATOR_COMPILER}"
  EMULATOR_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/kernel"
  EMULATOR_HEADERS_HASH="${hash}"
  EMULATOR_LIBRARY="$<TARGET_FILE:emulator>"
  EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")
set_target_properties(emulator_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
set_target_properties(emulator emulator_nvrtc PROPERTIES C_VISIBILITY_PRESET default)

target_link_libraries(cuda_emulator_test PRIVATE emulator_nvrtc)
# The real NVRTC must not be found first, by the build's path or by the user's LD_LIBRARY_PATH.
set_target_properties(cuda_emulator_test PROPERTIES BUILD_RPATH "")
target_link_options(cuda_emulator_test PRIVATE LINKER:--disable-new-dtags)
target_compile_definitions(cuda_kernels_run_test PRIVATE EMULATOR="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(cuda_kernels_run_test emulator_nvrtc stand_in)

# With the stand-in driver beside it, this one folder on LD_LIBRARY_PATH makes a GPU.
file(CREATE_LINK ../../runtime/stand_in/libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/libcuda.so.1 SYMBOLIC)

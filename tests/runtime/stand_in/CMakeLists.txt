# A libcuda.so.1 that needs no GPU. A program that links it gets it from dlopen too; any other gets it
# with this build folder on LD_LIBRARY_PATH.
if(NOT REPRISE_CUDA_INCLUDE)
  return()
endif()
add_library(stand_in SHARED driver.c memory.c streams.c graphs.c kernels.c
            ${PROJECT_SOURCE_DIR}/src/program/target.c ${PROJECT_SOURCE_DIR}/src/base/status.c)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                            ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(stand_in PRIVATE runtime_dependencies emulator)
# An RPATH, unlike a RUNPATH, wins over a real driver on LD_LIBRARY_PATH.
target_link_options(stand_in INTERFACE LINKER:--disable-new-dtags)
target_link_libraries(runtime_driver_test PRIVATE stand_in)
foreach(test runtime_capture_test runtime_stream_plugin_test runtime_trial_test)
  target_compile_definitions(${test} PRIVATE EMULATOR="${PROJECT_BINARY_DIR}/tests/cuda/emulator")
  add_dependencies(${test} stand_in emulator_nvrtc)
endforeach()

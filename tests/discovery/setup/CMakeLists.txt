# These tests answer for the drivers' libraries themselves, so they need no GPU and see none.
foreach(test cuda vulkan)
  target_sources(discovery_${test}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/runtime/fixture.c)
endforeach()
target_link_options(discovery_vulkan_test PRIVATE LINKER:--wrap=dlopen,--wrap=dlsym)
if(REPRISE_CUDA_INCLUDE)
  target_link_options(discovery_cuda_test PRIVATE LINKER:--wrap=dlsym)
  target_link_libraries(discovery_cuda_test PRIVATE stand_in)
endif()

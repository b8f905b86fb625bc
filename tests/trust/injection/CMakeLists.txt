foreach(test files formats misuse runs)
  target_sources(trust_${test}_test PRIVATE ../../runtime/fixture.c)
endforeach()

# The linker sends each call of these in the library's own code to host.c.
set(wrapped malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup strndup realpath
            free mmap munmap pthread_create pthreadpool_create pthreadpool_destroy
            open fstat fchmod mkostemp pread pwrite sendfile fsync linkat rename)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
add_library(injection OBJECT sweep.c host.c drivers.c)
target_link_libraries(injection PUBLIC runtime_objects test_dependencies)
target_include_directories(injection PRIVATE ../..)
target_link_options(injection INTERFACE ${wrapped})
target_link_libraries(trust_files_test PRIVATE injection)
target_link_libraries(trust_runs_test PRIVATE injection)

# The chief jobs once more, on the emulated GPU. `make coverage` runs them all on each back end.
if(REPRISE_CUDA_INCLUDE)
  add_test(NAME trust_runs_emulated COMMAND trust_runs_test run_*)
  set_tests_properties(trust_runs_emulated PROPERTIES TIMEOUT 300 ENVIRONMENT_MODIFICATION
    "REPRISE_BACKEND=set:cuda;LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/tests/cuda/emulator")
endif()

# The tool's own objects, with another start.
add_executable(resident resident.c $<TARGET_OBJECTS:reprise_cli>)
target_link_libraries(resident PRIVATE reprise cli_dependencies)
target_link_options(resident PRIVATE
                    LINKER:--wrap=main,--wrap=rp_cache_create,--wrap=rp_cache_destroy)
set_target_properties(resident PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_PLUGIN_DIR})

add_subdirectory(common)
add_subdirectory(egress-proxy)
add_subdirectory(harness-opencode)
add_subdirectory(harness-shell)
add_subdirectory(local-runtime)
add_subdirectory(postgres-store)
add_subdirectory(sqlite-store)

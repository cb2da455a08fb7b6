find_library(SECCOMP_LIBRARY seccomp REQUIRED)

add_library(local_runtime_cgroups OBJECT cgroups.cpp)
target_link_libraries(local_runtime_cgroups PUBLIC Sandmoat::sdk)

sandmoat_add_plugin(local-runtime holder.cpp ledger.cpp machine.cpp runtime.cpp tokens.cpp watcher.cpp)
target_link_libraries(local-runtime PRIVATE local_runtime_cgroups Threads::Threads)

sandmoat_add_static_helper(sandmoat-holder holder/main.cpp holder/stage.cpp)

add_executable(seccomp-filters seccomp_filters.cpp)
target_link_libraries(seccomp-filters PRIVATE Sandmoat::sdk ${SECCOMP_LIBRARY})
set(filters ${SANDMOAT_HELPER_DIR}/seccomp-calls.bpf ${SANDMOAT_HELPER_DIR}/seccomp-arguments.bpf)
add_custom_command(OUTPUT ${filters} COMMAND seccomp-filters ${filters} DEPENDS seccomp-filters)
add_custom_target(seccomp-bpf ALL DEPENDS ${filters})

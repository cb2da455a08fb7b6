add_library(local_runtime_machine OBJECT accounts.cpp cgroups.cpp memory.cpp)
target_link_libraries(local_runtime_machine PUBLIC Sandmoat::sdk)

sandmoat_add_plugin(local-runtime cache_folder.cpp disk_volumes.cpp ext4_volume.cpp holder.cpp holder/etc_files.cpp
                    holder/plan.cpp image_survey.cpp images.cpp layers.cpp ledger.cpp machine.cpp machine_etc.cpp
                    runtime.cpp volume_guard.cpp)
target_link_libraries(local-runtime PRIVATE local_runtime_machine nlohmann_json::nlohmann_json Poco::Foundation
                                            Threads::Threads)

sandmoat_add_static_helper(sandmoat-holder holder/builder.cpp holder/deadline.cpp holder/etc_files.cpp holder/folders.cpp
                           holder/guard.cpp holder/image.cpp holder/layer.cpp holder/main.cpp holder/mounts.cpp
                           holder/network.cpp holder/open_parts.cpp holder/plan.cpp holder/stage.cpp
                           holder/untrusted_tree.cpp)

add_executable(sandmoat-setup setup/apparmor.cpp setup/delegation.cpp setup/ids.cpp setup/main.cpp)
target_link_libraries(sandmoat-setup PRIVATE local_runtime_machine)

find_library(SYSTEMD_LIBRARY systemd REQUIRED)
add_executable(sandmoat-scope scope/main.cpp)
target_link_libraries(sandmoat-scope PRIVATE ${SYSTEMD_LIBRARY})

set_target_properties(sandmoat-setup sandmoat-scope PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})
set(programs sandmoat-guest sandmoat-holder sandmoat-scope)
set(filters seccomp-arguments.bpf seccomp-builder-calls.bpf seccomp-calls.bpf)
list(TRANSFORM filters PREPEND ${SANDMOAT_HELPER_DIR}/ OUTPUT_VARIABLE filter_files)
sandmoat_add_parts(local-runtime HELPER_DIR ${SANDMOAT_HELPER_DIR} PARTS ${programs} ${filters}
                   DEPENDS ${programs} ${filter_files})
add_dependencies(local-runtime sandmoat-setup seccomp-bpf)
sandmoat_optimise_at(-O1 local_runtime_machine local-runtime sandmoat-holder)
sandmoat_optimise_at(-Og sandmoat-setup sandmoat-scope)

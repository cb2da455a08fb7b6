add_library(local_runtime_cgroups OBJECT cgroups.cpp)
target_link_libraries(local_runtime_cgroups PUBLIC Sandmoat::sdk)

sandmoat_add_plugin(local-runtime holder.cpp images.cpp ledger.cpp machine.cpp runtime.cpp spawn.cpp tokens.cpp
                                  watcher.cpp)
target_link_libraries(local-runtime PRIVATE local_runtime_cgroups nlohmann_json::nlohmann_json Poco::Foundation
                                            Threads::Threads)

sandmoat_add_static_helper(sandmoat-holder holder/main.cpp holder/stage.cpp)

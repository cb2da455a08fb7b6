find_package(yaml-cpp REQUIRED)

add_library(k8s_api OBJECT api/client.cpp api/credentials.cpp api/kubeconfig.cpp api/pod_cache.cpp)
target_include_directories(k8s_api PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(k8s_api PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json Poco::NetSSL OpenSSL::SSL yaml-cpp
                                     Threads::Threads)
add_library(k8s_objects OBJECT manifests.cpp policies.cpp status.cpp)
target_link_libraries(k8s_objects PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json Poco::Foundation)

sandmoat_add_plugin(k8s-runtime exits.cpp launch_pods.cpp launch_upstream.cpp options.cpp runtime.cpp tenancy.cpp)
target_link_libraries(k8s-runtime PRIVATE k8s_api k8s_objects)

sandmoat_add_plugin(egress-proxy gateway.cpp routes.cpp)
target_link_libraries(egress-proxy PRIVATE Boost::headers nlohmann_json::nlohmann_json Threads::Threads)

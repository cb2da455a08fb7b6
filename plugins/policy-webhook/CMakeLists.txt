sandmoat_add_plugin(policy-webhook plugin.cpp)
target_link_libraries(policy-webhook PRIVATE nlohmann_json::nlohmann_json)
sandmoat_optimise_at(-O1 policy-webhook)

sandmoat_add_plugin(secrets-vault plugin.cpp session.cpp)
target_link_libraries(secrets-vault PRIVATE nlohmann_json::nlohmann_json)
sandmoat_optimise_at(-O1 secrets-vault)

sandmoat_add_plugin(web-search plugin.cpp)
target_include_directories(web-search PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(web-search PRIVATE nlohmann_json::nlohmann_json)

add_library(mcp_filter OBJECT filter.cpp)
target_include_directories(mcp_filter PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(mcp_filter PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json)

sandmoat_add_plugin(mcp-connectors plugin.cpp)
target_link_libraries(mcp-connectors PRIVATE mcp_filter OpenSSL::Crypto)

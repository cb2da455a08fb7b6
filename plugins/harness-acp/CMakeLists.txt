sandmoat_add_plugin(harness-acp connection.cpp harness.cpp launch.cpp options.cpp session.cpp tool_calls.cpp turn.cpp)
target_link_libraries(harness-acp PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

foreach(preset claude codex gemini)
  configure_file(${PROJECT_SOURCE_DIR}/conf/presets/${preset}.toml ${SANDMOAT_HELPER_DIR}/presets/${preset}.toml
                 COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

sandmoat_add_plugin(harness-opencode bridge.cpp harness.cpp session.cpp)
target_include_directories(harness-opencode PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(harness-opencode PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

foreach(file conversation.js offspring.js opencode.json plugin/sandmoat.js stub-model.js tools.js)
  configure_file(config/${file} ${SANDMOAT_HELPER_DIR}/opencode-home/opencode/${file} COPYONLY NO_SOURCE_PERMISSIONS)
  list(APPEND scripts ${SANDMOAT_HELPER_DIR}/opencode-home/opencode/${file})
endforeach()
# OpenCode would write this file, and stops if it cannot.
file(WRITE ${SANDMOAT_HELPER_DIR}/opencode-home/opencode/.gitignore "")
sandmoat_add_parts(harness-opencode HELPER_DIR ${SANDMOAT_HELPER_DIR} PARTS opencode-home DEPENDS ${scripts})

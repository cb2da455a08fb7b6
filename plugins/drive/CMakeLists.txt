add_library(drive_text OBJECT paths.cpp words.cpp)
target_include_directories(drive_text PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(drive_text PUBLIC sandmoat_storage)

find_package(ICU REQUIRED COMPONENTS uc)
sandmoat_add_plugin(drive change_log.cpp database.cpp index.cpp listing.cpp plugin.cpp requests.cpp volume.cpp)
target_link_libraries(drive PRIVATE drive_text ICU::uc nlohmann_json::nlohmann_json SQLite::SQLite3 Threads::Threads)

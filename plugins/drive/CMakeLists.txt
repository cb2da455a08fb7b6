add_library(drive_text OBJECT paths.cpp signature.cpp words.cpp)
target_include_directories(drive_text PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(drive_text PUBLIC Sandmoat::sdk OpenSSL::Crypto Poco::Foundation)

find_package(ICU REQUIRED COMPONENTS uc)
sandmoat_add_plugin(drive change_log.cpp database.cpp folder.cpp index.cpp listing.cpp plugin.cpp requests.cpp s3.cpp
                    volume.cpp)
target_link_libraries(drive PRIVATE drive_text ICU::uc nlohmann_json::nlohmann_json Poco::XML SQLite::SQLite3
                                    Threads::Threads)

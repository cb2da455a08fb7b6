find_package(LibArchive REQUIRED)

find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
# Its CMake package also demands the libraries for pushing and serving metrics, which are not used.
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

# Tasks, and the loop and pools that run them. Only this and the servers include Asio.
sandmoat_sources(sources async)
add_library(sandmoat_async STATIC ${sources} net/message.cpp)
target_include_directories(sandmoat_async PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sandmoat_async PUBLIC Sandmoat::sdk Threads::Threads PRIVATE Boost::headers)

# Reading what people write: TOML, and the JSON of requests.
sandmoat_sources(sources config input)
add_library(sandmoat_config STATIC ${sources})
target_link_libraries(sandmoat_config PUBLIC sandmoat_core sandmoat_wire PRIVATE tomlplusplus::tomlplusplus)

sandmoat_sources(sources control prepare sandbox)
add_library(sandmoat_control STATIC ${sources} kept/artifacts.cpp kept/kept.cpp kept/output_log.cpp
                                    kept/snapshots.cpp)
target_link_libraries(sandmoat_control PUBLIC sandmoat_async sandmoat_config)

sandmoat_sources(sources rest server)
add_library(sandmoat_host STATIC ${sources})
target_link_libraries(sandmoat_host PUBLIC sandmoat_control PRIVATE spdlog::spdlog ${PROMETHEUS_LIBRARY})

# The modules below are loaded on first use.
# Only these two files include Beast.
add_library(http_framing OBJECT net/http_parser.cpp net/websocket_codec.cpp)
target_link_libraries(http_framing PUBLIC sandmoat_wire OpenSSL::Crypto PRIVATE Boost::headers)
add_library(http MODULE net/http_async_call.cpp net/http_body.cpp net/http_call.cpp net/http_client.cpp
                        net/http_connections.cpp net/http_exchange.cpp net/http_module.cpp net/http_outbound.cpp
                        net/http_server.cpp net/http_tls.cpp net/socket.cpp net/websocket.cpp)
target_link_libraries(http PRIVATE sandmoat_rules http_framing sandmoat_async Poco::NetSSL OpenSSL::SSL)
find_library(ZSTD_LIBRARY zstd REQUIRED)
add_library(tar MODULE archive/libarchive.cpp archive/snapshot_tar.cpp archive/tar.cpp archive/zstd.cpp)
target_link_libraries(tar PRIVATE sandmoat_wire LibArchive::LibArchive ${ZSTD_LIBRARY})
add_library(storage MODULE kept/storage_module.cpp)
target_include_directories(storage PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(storage PRIVATE sandmoat_storage)
add_library(authority OBJECT pki/authority.cpp pki/guest_links.cpp)
target_link_libraries(authority PUBLIC sandmoat_tunnels OpenSSL::SSL)
add_library(identity MODULE pki/broker_server.cpp pki/nss_database.cpp)
target_link_libraries(identity PRIVATE authority Boost::headers SQLite::SQLite3 Threads::Threads)
find_library(PSL_LIBRARY psl REQUIRED)
add_library(suffixes MODULE net/suffixes.cpp)
target_link_libraries(suffixes PRIVATE sandmoat_wire ${PSL_LIBRARY})
add_library(cipher MODULE pki/cipher.cpp)
target_link_libraries(cipher PRIVATE sandmoat_wire OpenSSL::Crypto)
set_target_properties(cipher http identity storage suffixes tar PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})
sandmoat_optimise_at(-O1 sandmoat_async sandmoat_config sandmoat_control sandmoat_host authority identity http)

configure_file(rest/openapi.json ${SANDMOAT_HELPER_DIR}/openapi.json COPYONLY NO_SOURCE_PERMISSIONS)
file(GLOB console RELATIVE ${PROJECT_SOURCE_DIR}/clients ../clients/console/*.js ../clients/console/*.css
     ../clients/console/*.svg)
foreach(file console/index.html ${console})
  configure_file(../clients/${file} ${SANDMOAT_HELPER_DIR}/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

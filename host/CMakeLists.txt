find_package(LibArchive REQUIRED)

find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
# Its CMake package also demands the libraries for pushing and serving metrics, which are not used.
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

add_library(sandmoat_host STATIC
  api/api.cpp api/call.cpp api/console.cpp api/drive.cpp api/events.cpp api/files.cpp api/idempotency.cpp
  api/operations.cpp api/peers.cpp api/ports.cpp api/present.cpp api/processes.cpp api/projects.cpp api/runs.cpp
  api/turns.cpp
  config/agent.cpp config/config.cpp config/gateway.cpp config/placement.cpp config/plugins.cpp config/services.cpp
  input/field.cpp input/quantity.cpp input/rules.cpp input/shapes.cpp input/text.cpp input/toml.cpp
  sandbox/approvals.cpp sandbox/commands.cpp sandbox/guest_client.cpp sandbox/link.cpp sandbox/support.cpp
  sandbox/proof.cpp sandbox/turns.cpp sandbox/workloads.cpp
  engine.cpp exits.cpp service_manager.cpp services.cpp state_folder.cpp tasks.cpp telemetry.cpp)
target_link_libraries(sandmoat_host PUBLIC sandmoat_core sandmoat_wire Threads::Threads
                                    PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus ${PROMETHEUS_LIBRARY})

add_executable(sandmoat main.cpp
  cli/administration.cpp cli/agent.cpp cli/attach.cpp cli/checks.cpp cli/client.cpp cli/conversation.cpp cli/copy.cpp
  cli/drive.cpp cli/errand.cpp cli/examine.cpp cli/forward.cpp cli/manual.cpp cli/options.cpp cli/records.cpp
  cli/refusals.cpp cli/requests.cpp cli/retries.cpp cli/run.cpp cli/scaffold.cpp cli/serve.cpp cli/setup.cpp
  cli/streams.cpp cli/terminal.cpp
  cli/changes/changes.cpp cli/changes/commits.cpp cli/changes/comparison.cpp cli/changes/leftovers.cpp
  cli/changes/patch.cpp cli/changes/result_file.cpp cli/changes/scratch.cpp cli/changes/snapshot.cpp
  cli/copy/git_files.cpp cli/copy/input.cpp cli/copy/local_folder.cpp cli/copy/repository_guard.cpp
  cli/copy/selection.cpp
  cli/mcp/content.cpp cli/mcp/server.cpp cli/mcp/tools.cpp cli/mcp/workplace.cpp)
target_link_libraries(sandmoat PRIVATE sandmoat_host)
set_target_properties(sandmoat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(http_framing OBJECT modules/http_body.cpp modules/websocket.cpp)
target_link_libraries(http_framing PUBLIC sandmoat_wire Poco::Net OpenSSL::Crypto)
add_library(http MODULE modules/http_call.cpp modules/http_client.cpp modules/http_module.cpp modules/http_outbound.cpp
                        modules/http_server.cpp modules/http_tls.cpp)
target_link_libraries(http PRIVATE http_framing Poco::NetSSL OpenSSL::SSL Threads::Threads)
add_library(tar MODULE modules/tar.cpp)
target_link_libraries(tar PRIVATE sandmoat_wire LibArchive::LibArchive)
add_library(authority OBJECT modules/authority.cpp modules/guest_links.cpp)
target_link_libraries(authority PUBLIC sandmoat_tunnels OpenSSL::SSL)
add_library(identity MODULE modules/broker_server.cpp)
target_link_libraries(identity PRIVATE authority Boost::headers Threads::Threads)
find_library(PSL_LIBRARY psl REQUIRED)
add_library(suffixes MODULE modules/suffixes.cpp)
target_link_libraries(suffixes PRIVATE sandmoat_wire ${PSL_LIBRARY})
add_library(cipher MODULE modules/cipher.cpp)
target_link_libraries(cipher PRIVATE sandmoat_wire OpenSSL::Crypto)
set_target_properties(cipher http identity suffixes tar PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})
sandmoat_optimise_at(-O1 sandmoat_host sandmoat authority identity)

configure_file(api/openapi.json ${SANDMOAT_HELPER_DIR}/openapi.json COPYONLY NO_SOURCE_PERMISSIONS)
file(GLOB console RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} console/*.js console/*.css console/*.svg)
foreach(file console/index.html ${console})
  configure_file(${file} ${SANDMOAT_HELPER_DIR}/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()
configure_file(sandbox/node-proxy.js ${SANDMOAT_HELPER_DIR}/node-proxy.js COPYONLY NO_SOURCE_PERMISSIONS)

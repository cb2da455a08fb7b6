find_package(ZLIB REQUIRED)

sandmoat_add_plugin(egress-proxy plugin.cpp)
sandmoat_add_parts(egress-proxy HELPER_DIR ${SANDMOAT_HELPER_DIR} PARTS gateway.so DEPENDS gateway)

# All that reads and judges a sandbox's bytes. It touches no socket, so tests and fuzzers link it.
add_library(egress_judge STATIC judge/addresses.cpp judge/answers.cpp judge/audit.cpp judge/compressed.cpp
                                judge/hello.cpp judge/masking.cpp judge/message.cpp judge/meter.cpp
                                judge/model_body.cpp judge/model_call.cpp judge/model_request.cpp judge/range.cpp
                                judge/request.cpp judge/service.cpp judge/websocket.cpp)
target_include_directories(egress_judge PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(egress_judge PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json
                                   PRIVATE Boost::headers ZLIB::ZLIB)

add_library(gateway MODULE async.cpp channel.cpp connection.cpp dialer.cpp forward.cpp gateway.cpp
                           held_body.cpp model_route.cpp service_route.cpp source.cpp tenant.cpp tls.cpp tunnel.cpp)
target_link_libraries(gateway PRIVATE egress_judge Boost::headers OpenSSL::SSL Threads::Threads)
set_target_properties(gateway PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})

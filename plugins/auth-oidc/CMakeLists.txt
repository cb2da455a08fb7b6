# All that reads a stranger's token. It touches no socket, so tests and fuzzers link it.
add_library(oidc_tokens STATIC rules.cpp signing_keys.cpp token.cpp)
target_include_directories(oidc_tokens PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(oidc_tokens PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json
                                  PRIVATE Poco::JWT Poco::Crypto OpenSSL::Crypto)

sandmoat_add_plugin(auth-oidc plugin.cpp provider.cpp sign_in.cpp)
target_link_libraries(auth-oidc PRIVATE oidc_tokens Threads::Threads)
sandmoat_optimise_at(-O1 oidc_tokens auth-oidc)

# The parts that touch no descriptor, which tests and fuzzers link too.
add_library(guest_output STATIC dns.cpp name_table.cpp output.cpp tail_reader.cpp)
target_link_libraries(guest_output PUBLIC sandmoat_wire)
set_target_properties(guest_output PROPERTIES SANDMOAT_STATIC ON)

# What a static OpenSSL needs differs between distributions. Debian 13's needs zlib and zstd.
find_package(PkgConfig REQUIRED)
pkg_check_modules(SSL REQUIRED libssl)
find_library(STATIC_VTERM libvterm.a REQUIRED)
sandmoat_add_static_helper(sandmoat-guest cgroup.cpp connection.cpp direct.cpp host_listener.cpp limits.cpp main.cpp
                           offspring.cpp pod.cpp probe.cpp process.cpp processes.cpp relay.cpp sidecar.cpp sockets.cpp
                           spawn.cpp stragglers.cpp
                           commands/commands.cpp commands/connectors.cpp commands/gateway.cpp commands/keeper.cpp
                           commands/screen.cpp commands/services.cpp commands/terminal.cpp commands/wrappers.cpp
                           files.cpp snapshot/freezer.cpp snapshot/owned.cpp snapshot/restorer.cpp snapshot/saver.cpp)
target_link_libraries(sandmoat-guest PRIVATE guest_output sandmoat_tunnels Boost::headers nlohmann_json::nlohmann_json
                                             ${SSL_STATIC_LDFLAGS} ${STATIC_VTERM})
# OpenSSL refers to name lookups and dlopen, about which glibc warns in a static program. The guest calls neither.
foreach(unused dlopen getaddrinfo gethostbyname)
  target_link_options(sandmoat-guest PRIVATE -Wl,--wrap=${unused} -Wl,--defsym=__wrap_${unused}=abort)
endforeach()
target_compile_definitions(sandmoat-guest PRIVATE BOOST_ASIO_DISABLE_THREADS)

find_library(SECCOMP_LIBRARY seccomp REQUIRED)
add_executable(seccomp-filters seccomp_filters.cpp)
target_link_libraries(seccomp-filters PRIVATE Sandmoat::sdk ${SECCOMP_LIBRARY})
set(filters ${SANDMOAT_HELPER_DIR}/seccomp-calls.bpf ${SANDMOAT_HELPER_DIR}/seccomp-arguments.bpf
            ${SANDMOAT_HELPER_DIR}/seccomp-builder-calls.bpf)
add_custom_command(OUTPUT ${filters} COMMAND seccomp-filters ${filters} DEPENDS seccomp-filters)
add_custom_target(seccomp-bpf ALL DEPENDS ${filters})

find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

# Optimising the tests would double the time of a cold build.
add_compile_options(-O0 -U_FORTIFY_SOURCE)

add_executable(unit-tests
  core/grants_test.cpp core/identity_test.cpp core/lifecycle_test.cpp core/pool_test.cpp core/runs_test.cpp
  core/simulation_test.cpp core/world.cpp
  fuzz/targets.cpp fuzz/targets_test.cpp
  guest/mask_test.cpp guest/output_test.cpp guest/protocol_test.cpp guest/tree_test.cpp guest/tunnels_test.cpp
  host/authority_test.cpp host/guest_client_test.cpp host/input_test.cpp
  plugins/cgroups_test.cpp plugins/drive_test.cpp plugins/egress_test.cpp plugins/k8s_test.cpp
  plugins/sqlite_store_test.cpp)
target_link_libraries(unit-tests PRIVATE sandmoat_host authority drive_text egress_judge http_framing k8s_objects
                                         local_runtime_machine mcp_filter sqlite_database
                                         GTest::gmock_main ${RAPIDCHECK_LIBRARY})

# One file here is optimised, and two cores can share the rest.
set_target_properties(unit-tests PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
target_link_options(unit-tests PRIVATE -Wl,--wrap=getrandom)
# The linker keeps the first copy of each template that it meets, and the simulation needs fast ones.
set_source_files_properties(core/world.cpp PROPERTIES COMPILE_OPTIONS -O1)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fixtures)
sandmoat_add_plugin(harness-http fixtures/harness_http.cpp)
sandmoat_add_plugin(runtime-durable fixtures/runtime_durable.cpp)
sandmoat_add_plugin(service-mirror fixtures/service_mirror.cpp)
file(GLOB releases RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/frozen frozen/*)
foreach(kind runtime store egress harness service)
  sandmoat_add_plugin(template-${kind} ../sdk/templates/${kind}.cpp)
  # On that release's headers alone. They are never edited, so they are not linted.
  foreach(release ${releases})
    add_library(${kind}-${release} MODULE frozen/${release}/plugins/${kind}.cpp)
    target_include_directories(${kind}-${release} PRIVATE frozen/${release}/include)
    set_target_properties(${kind}-${release} PROPERTIES PREFIX "" EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endforeach()
add_library(fake-network MODULE fixtures/fake_network.cpp)
set_target_properties(fake-network PROPERTIES PREFIX "" SANDMOAT_STATIC ON)
foreach(flaw later_major later_minor other_library no_descriptor throws throws_later crashes wrong_object)
  sandmoat_add_plugin(${flaw} fixtures/flawed.cpp)
  target_compile_definitions(${flaw} PRIVATE FLAW="${flaw}")
endforeach()
target_compile_definitions(other_library PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
target_compile_definitions(no_descriptor PRIVATE sandmoat_plugin=something_else)

sandmoat_add_static_helper(load bench/load.cpp)
target_include_directories(load PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(load PRIVATE -O2)
set_target_properties(load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

cmake_minimum_required(VERSION 3.25)
project(sandmoat VERSION 0.2.0 LANGUAGES CXX C)

option(SANDMOAT_TESTS "Build the tests" OFF)
option(SANDMOAT_FUZZ "Build the libFuzzer program, which needs Clang" OFF)
set(SANDMOAT_SANITIZE "" CACHE STRING "Sanitizers for the host and its plugins, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Most of the time goes into library headers, so all of a target's files are compiled as one batch. Names in their
# unnamed namespaces must therefore differ.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -D_FORTIFY_SOURCE=2")

add_compile_definitions(_GLIBCXX_ASSERTIONS SANDMOAT_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -fstack-protector-strong
                    -fstack-clash-protection -ffunction-sections -fdata-sections)
# In a batch no file is the main one, so GCC takes local types for those of a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# GCC 12 reports overlapping copies and overruns that do not exist in std::string's own code (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# GCC spends a tenth of its time collecting garbage unless it may use this many KiB first.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
add_link_options(-Wl,--as-needed -Wl,--gc-sections -Wl,-z,relro -Wl,-z,now)

# The build tree has the layout of an installation, so the program finds its parts in one way.
set(SANDMOAT_HELPER_DIR ${PROJECT_BINARY_DIR}/lib/sandmoat)
set(SANDMOAT_PLUGIN_DIR ${SANDMOAT_HELPER_DIR}/plugins)

# Programs that run where no shared library may exist. They are never sanitized.
function(sandmoat_add_static_helper name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE Sandmoat::sdk)
  target_link_options(${name} PRIVATE -static-pie)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR} SANDMOAT_STATIC ON)
endfunction()

# Sets `variable` to the C++ sources in these folders, in the order of their names.
function(sandmoat_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# For code that spends its time in system calls. A lower optimisation level there shortens the first build.
function(sandmoat_optimise_at level)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endforeach()
endfunction()

if(SANDMOAT_SANITIZE)
  set(sanitize $<$<NOT:$<BOOL:$<TARGET_PROPERTY:SANDMOAT_STATIC>>>:-fsanitize=${SANDMOAT_SANITIZE}>)
  add_compile_options(${sanitize} -g1 -fno-omit-frame-pointer)
  add_link_options(${sanitize})
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(PostgreSQL REQUIRED)
# Poco's package names this target without defining it.
if(NOT TARGET PostgreSQL::client)
  add_library(PostgreSQL::client ALIAS PostgreSQL::PostgreSQL)
endif()
find_package(Poco REQUIRED Foundation Crypto JWT Net NetSSL Data DataPostgreSQL DataSQLite XML)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(sdk)
add_subdirectory(protocol)
add_subdirectory(guest)
add_subdirectory(plugins)
add_subdirectory(core)
add_subdirectory(host)
add_subdirectory(cli)
add_subdirectory(deploy)

# All that `sandmoat run` can need without a configuration file. scripts/run starts with these.
add_custom_target(essentials DEPENDS sandmoat sandmoat-guest seccomp-bpf local-runtime sqlite-store egress-proxy gateway
                                     harness-shell identity storage suffixes tar)

if(SANDMOAT_TESTS)
  add_subdirectory(tests)
endif()
if(SANDMOAT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

# A program takes only the objects that it uses, so the files that need Poco or OpenSSL are batched apart.
sandmoat_sources(sources support support/launch)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP plain)
set_source_files_properties(support/digest_poco.cpp support/time.cpp PROPERTIES UNITY_GROUP poco)
set_source_files_properties(support/digest_openssl.cpp PROPERTIES UNITY_GROUP openssl)
# Everything that crosses between the host and a plugin is declared in these headers.
file(GLOB contracts CONFIGURE_DEPENDS include/sandmoat/*.hpp support/sandmoat/scope_guard.hpp)
set(digest ${CMAKE_CURRENT_BINARY_DIR}/sdk_digest.cpp)
add_custom_command(OUTPUT ${digest} DEPENDS cmake/write-digest.cmake ${contracts} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=${digest} "-DHEADERS=${contracts}"
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/cmake/write-digest.cmake)
function(add_support_library name)
  add_library(${name} STATIC ${sources} ${digest})
  target_include_directories(${name} PUBLIC include support)
  target_link_libraries(${name} PRIVATE Boost::headers)
  set_target_properties(${name} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()
add_support_library(sandmoat_support)
set_target_properties(sandmoat_support PROPERTIES SANDMOAT_STATIC ON ARCHIVE_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})
set(support sandmoat_support)
if(SANDMOAT_SANITIZE)
  add_support_library(sanitized_support)
  add_dependencies(sanitized_support sandmoat_support)  # Or both would write the digest at once.
  set(support sanitized_support)
endif()

add_library(sandmoat_sdk INTERFACE)
add_library(Sandmoat::sdk ALIAS sandmoat_sdk)
target_compile_features(sandmoat_sdk INTERFACE cxx_std_20)
set(is_static $<BOOL:$<TARGET_PROPERTY:SANDMOAT_STATIC>>)
target_link_libraries(sandmoat_sdk INTERFACE $<IF:${is_static},sandmoat_support,${support}>)
target_link_libraries(${support} INTERFACE "$<$<NOT:${is_static}>:Poco::Foundation;OpenSSL::Crypto>")
include(cmake/SandmoatPlugin.cmake)

# Files in a folder or in S3, which the drive and the host share. It is not installed with the SDK.
sandmoat_sources(storage_sources support/storage)
add_library(sandmoat_storage STATIC ${storage_sources})
target_link_libraries(sandmoat_storage PUBLIC Sandmoat::sdk OpenSSL::Crypto Poco::Foundation Poco::XML)

add_library(conformance MODULE conformance/egress.cpp conformance/harness.cpp conformance/module.cpp
  conformance/runtime.cpp conformance/sandboxes.cpp conformance/service.cpp conformance/store.cpp conformance/tools.cpp
  conformance/epochs.cpp conformance/runtime_identity.cpp)
target_link_libraries(conformance PRIVATE Sandmoat::sdk Threads::Threads)
# They mostly wait, and optimising them would only slow the build.
target_compile_options(conformance PRIVATE -O0 -U_FORTIFY_SOURCE)
set_target_properties(conformance PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})

foreach(file CMakeLists.txt check.toml check-runtime.toml egress.cpp epoch_store.cpp harness.cpp runtime.cpp
             service.cpp store.cpp)
  configure_file(templates/${file} ${SANDMOAT_HELPER_DIR}/templates/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

# A plugin can be built against the build tree, as against an installation.
set(package ${PROJECT_BINARY_DIR}/lib/cmake/Sandmoat)
get_target_property(poco_configurations Poco::Foundation IMPORTED_CONFIGURATIONS)
list(GET poco_configurations 0 poco_configuration)
get_target_property(poco_soname Poco::Foundation IMPORTED_SONAME_${poco_configuration})
set(runtime_libraries "${poco_soname} libcrypto.so.3")
configure_file(cmake/SandmoatConfig.cmake ${package}/SandmoatConfig.cmake @ONLY NO_SOURCE_PERMISSIONS)
foreach(file SandmoatParts.cmake SandmoatPlugin.cmake)
  configure_file(cmake/${file} ${package}/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${package}/SandmoatConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(GLOB headers CONFIGURE_DEPENDS include/sandmoat/*.hpp support/sandmoat/*.hpp)
file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/sandmoat)
foreach(header ${headers})
  get_filename_component(name ${header} NAME)
  file(CREATE_LINK ${header} ${PROJECT_BINARY_DIR}/include/sandmoat/${name} SYMBOLIC)
endforeach()

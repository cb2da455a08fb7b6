add_library(sandmoat_sdk INTERFACE)
add_library(Sandmoat::sdk ALIAS sandmoat_sdk)
target_include_directories(sandmoat_sdk INTERFACE include)
target_compile_features(sandmoat_sdk INTERFACE cxx_std_20)
include(cmake/SandmoatPlugin.cmake)

add_library(conformance MODULE conformance/egress.cpp conformance/harness.cpp conformance/module.cpp
  conformance/runtime.cpp conformance/sandboxes.cpp conformance/service.cpp conformance/store.cpp conformance/tools.cpp)
target_link_libraries(conformance PRIVATE Sandmoat::sdk Threads::Threads)
# They mostly wait, and optimising them would only slow the build.
target_compile_options(conformance PRIVATE -O0 -U_FORTIFY_SOURCE)
set_target_properties(conformance PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${SANDMOAT_HELPER_DIR})

foreach(file CMakeLists.txt bundled.hpp egress.cpp harness.cpp runtime.cpp service.cpp store.cpp)
  configure_file(templates/${file} ${SANDMOAT_HELPER_DIR}/templates/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

# A plugin can be built against the build tree, as against an installation.
set(package ${PROJECT_BINARY_DIR}/lib/cmake/Sandmoat)
foreach(file SandmoatConfig.cmake SandmoatPlugin.cmake)
  configure_file(cmake/${file} ${package}/${file} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${package}/SandmoatConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

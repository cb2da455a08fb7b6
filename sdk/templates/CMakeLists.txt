cmake_minimum_required(VERSION 3.25)
project(my-plugin LANGUAGES CXX)

find_package(Sandmoat REQUIRED)
sandmoat_add_plugin(my-plugin plugin.cpp)

enable_testing()
add_test(NAME conformance COMMAND Sandmoat::program plugins check $<TARGET_FILE:my-plugin>
                                  --config ${CMAKE_CURRENT_SOURCE_DIR}/check.toml)

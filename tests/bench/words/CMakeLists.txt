# events.py builds this against the SDK of each build that it measures.
cmake_minimum_required(VERSION 3.25)
project(words LANGUAGES CXX)

find_package(Sandmoat REQUIRED)
sandmoat_add_plugin(words harness.cpp)

# No plugin itself: the gateway and the services use it to keep secrets out of what they pass back to a sandbox.
add_library(masking STATIC mask.cpp)
target_include_directories(masking PUBLIC ${PROJECT_SOURCE_DIR}/plugins)

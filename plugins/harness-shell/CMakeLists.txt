sandmoat_add_plugin(harness-shell harness.cpp)

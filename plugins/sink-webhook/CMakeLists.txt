sandmoat_add_plugin(sink-webhook plugin.cpp)

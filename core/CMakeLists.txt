sandmoat_sources(sources . runs)
add_library(sandmoat_core STATIC ${sources})
sandmoat_optimise_at(-O1 sandmoat_core)
target_include_directories(sandmoat_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(sandmoat_core PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(sandmoat_core PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json
                                    PRIVATE Boost::headers ${CMAKE_DL_LIBS})

# The gateway calls the matchers for every request, so they are fully optimised. The HTTP module links them too.
add_library(sandmoat_rules STATIC rules.cpp)
target_include_directories(sandmoat_rules PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sandmoat_rules PUBLIC Sandmoat::sdk)

sandmoat_sources(sources . runs)
list(FILTER sources EXCLUDE REGEX "(^|/)rules\\.cpp$")
add_library(sandmoat_core STATIC ${sources})
sandmoat_optimise_at(-O1 sandmoat_core)
target_include_directories(sandmoat_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(sandmoat_core PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(sandmoat_core PUBLIC sandmoat_rules nlohmann_json::nlohmann_json
                                    PRIVATE Boost::headers ${CMAKE_DL_LIBS})

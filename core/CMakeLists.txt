add_library(sandmoat_core STATIC admission.cpp catalogue.cpp journal.cpp run.cpp runs.cpp secrets.cpp)
target_include_directories(sandmoat_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(sandmoat_core PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(sandmoat_core PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json Poco::Foundation
                                    PRIVATE Boost::headers ${CMAKE_DL_LIBS})

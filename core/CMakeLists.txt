add_library(sandmoat_core STATIC
  admission.cpp broker.cpp callers.cpp catalogue.cpp gate.cpp grants.cpp journal.cpp pool.cpp projects.cpp
  retention.cpp revocations.cpp run.cpp runs.cpp runs_end.cpp runs_recovery.cpp runs_start.cpp secrets.cpp
  services.cpp)
sandmoat_optimise_at(-O1 sandmoat_core)
target_include_directories(sandmoat_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(sandmoat_core PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(sandmoat_core PUBLIC Sandmoat::sdk nlohmann_json::nlohmann_json Poco::Foundation
                                    PRIVATE Boost::headers ${CMAKE_DL_LIBS})

sandmoat_add_plugin(postgres-store address.cpp connection.cpp database.cpp leases.cpp notifications.cpp poco_result.cpp
                    pool.cpp store.cpp unconnected_session.cpp watchdog.cpp)
target_link_libraries(postgres-store PRIVATE sandmoat_sql Poco::DataPostgreSQL PostgreSQL::PostgreSQL Threads::Threads)

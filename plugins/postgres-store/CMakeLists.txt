sandmoat_add_plugin(postgres-store address.cpp connection.cpp database.cpp leases.cpp listener.cpp pool.cpp store.cpp)
target_link_libraries(postgres-store PRIVATE sandmoat_sql PostgreSQL::PostgreSQL Threads::Threads)

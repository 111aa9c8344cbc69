# Builds the examples against an installed pincache:
#
#     cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 4.4)
project(pincache_examples LANGUAGES C)

find_package(pincache 0.1 REQUIRED OPTIONAL_COMPONENTS btl verbs)

add_executable(registrar registrar.c)
target_link_libraries(registrar PRIVATE pincache::pincache)

if(pincache_btl_FOUND)
    add_executable(btl btl.c)
    target_link_libraries(btl PRIVATE pincache::btl)
endif()

if(pincache_verbs_FOUND)
    add_executable(verbs-registrar verbs-registrar.c)
    target_link_libraries(verbs-registrar PRIVATE pincache::verbs)
endif()

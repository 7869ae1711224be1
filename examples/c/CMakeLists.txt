cmake_minimum_required(VERSION 3.18)
project(nnhal_examples LANGUAGES C)

find_package(nnhal 1 CONFIG REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE nnhal::nnhal)

add_executable(stream stream.c)
target_link_libraries(stream PRIVATE nnhal::nnhal_static)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE nnhal::nnhal)

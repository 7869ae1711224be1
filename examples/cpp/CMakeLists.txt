cmake_minimum_required(VERSION 3.18)
project(nnhal_peaks LANGUAGES CXX)

find_package(nnhal 1 CONFIG REQUIRED)

add_executable(peaks peaks.cpp)
target_compile_features(peaks PRIVATE cxx_std_17)
target_link_libraries(peaks PRIVATE nnhal::nnhal)

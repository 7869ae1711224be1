cmake_minimum_required(VERSION 3.18)
project(nnhal_op_deform_conv LANGUAGES C)

# `nnhal op build` says where the headers are. The hint is for a build by hand in the checkout.
find_package(nnhal 1 CONFIG REQUIRED HINTS ../../hal/nnhal/cmake)

add_library(cpu MODULE kernels/cpu.c)
set_target_properties(cpu PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX .so)
target_compile_options(cpu PRIVATE -Wall -Wextra)
target_link_libraries(cpu PRIVATE nnhal::headers m)

install(TARGETS cpu LIBRARY DESTINATION nnhal_op_deform_conv)
install(FILES kernels/opencl.cl DESTINATION nnhal_op_deform_conv)

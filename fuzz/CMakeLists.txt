# The `cpu` driver and the executor under ASan and UBSan, and their libFuzzer targets. Needs Clang.
cmake_minimum_required(VERSION 3.18)
project(nnhal_fuzz LANGUAGES C)

set(CMAKE_BUILD_TYPE Sanitized)
set(CMAKE_C_FLAGS_SANITIZED "-O1 -fno-omit-frame-pointer")
set(NNHAL_SANITIZE address,undefined CACHE STRING "" FORCE)
add_compile_definitions(NNHAL_SANITIZED)

# Python is not built with ASan, so it preloads the runtime that the library links to.
execute_process(
  COMMAND ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
file(CREATE_LINK ${runtime} ${CMAKE_BINARY_DIR}/libclang_rt.asan.so SYMBOLIC)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_subdirectory(.. driver EXCLUDE_FROM_ALL)
target_link_options(nnhal_cpu PRIVATE -shared-libasan)
# Checks, rewrites and plans guide the fuzzer. The kernels' loops would only slow it down.
target_compile_options(cpu_objects PRIVATE -fsanitize=fuzzer-no-link -gline-tables-only)
file(GLOB loops ../drivers/nnhal_cpu/native/loops/*.c)
set_property(SOURCE ${loops} TARGET_DIRECTORY cpu_objects APPEND PROPERTY COMPILE_OPTIONS
             -fno-sanitize=fuzzer-no-link)

include(CheckCSourceRuns)
check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx512f\"); }" HAS_AVX512)
get_directory_property(kernel_sets DIRECTORY .. BUILDSYSTEM_TARGETS)
list(FILTER kernel_sets INCLUDE REGEX "^kernels_")
foreach(kernels IN LISTS kernel_sets)
  # Tiles that are unrolled and inlined, with a check at each access, take minutes to compile.
  target_compile_options(${kernels} PRIVATE "-D_Pragma(x)=" -Dalways_inline=unused -w)
  if(kernels MATCHES avx512 AND NOT HAS_AVX512)
    # These never run here, and only have to link.
    target_compile_options(${kernels} PRIVATE -O0 -g0 -fno-sanitize=all)
  else()
    target_compile_options(${kernels} PRIVATE -gline-tables-only -fno-unroll-loops)
  endif()
endforeach()

target_compile_options(runtime_objects PRIVATE -fsanitize=fuzzer-no-link)
target_compile_options(api_objects PRIVATE -fsanitize=fuzzer-no-link)

function(add_target name)
  add_executable(${name} ${ARGN} ../drivers/nnhal_cpu/native/abi/export.c)
  add_dependencies(${name} nnhal_cpu)
  target_include_directories(${name} PRIVATE ../hal/nnhal/include ../hal/runtime)
  target_compile_options(${name} PRIVATE -Wall -Wextra -g -fsanitize=${NNHAL_SANITIZE})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer,${NNHAL_SANITIZE})
  target_link_libraries(${name} PRIVATE cpu_objects ${kernel_sets})
endfunction()

set(cli ../hal/runtime/cli)
add_target(fuzz_arrays native/arrays.c ${cli}/array.c ${cli}/literal.c ${cli}/npy.c)
target_compile_options(fuzz_arrays PRIVATE -fsanitize=fuzzer-no-link)

add_target(fuzz_cpu native/target.c native/graphs.c native/mutator.c)
add_target(fuzz_program native/program.c)
target_link_libraries(fuzz_program PRIVATE runtime_objects)
add_target(fuzz_application native/application.c)
target_link_libraries(fuzz_application PRIVATE runtime_objects api_objects drivers_with_cpu opencl_objects)
add_target(fuzz_options native/options.c ../hal/runtime/options/options.c)
target_compile_options(fuzz_options PRIVATE -fsanitize=fuzzer-no-link)
target_link_libraries(fuzz_options PRIVATE runtime_objects api_objects drivers_with_cpu opencl_objects)

set(api ../hal/runtime/api)
add_target(fuzz_certificate native/certificate.c ${api}/certificate_file.c ${api}/json.c
           ${api}/sha256.c)
target_compile_options(fuzz_certificate PRIVATE -fsanitize=fuzzer-no-link)

add_target(fuzz_requests native/agent.c)
target_compile_options(agent_objects PRIVATE -fsanitize=fuzzer-no-link -DMOST_BLOCK_BYTES=4000000)
target_link_libraries(fuzz_requests PRIVATE agent_objects agent_runtime)

# Builds libnnhal, nnhal-run, and the `cpu`, `opencl` and `sample` drivers. See docs/platforms.md.
cmake_minimum_required(VERSION 3.18)
project(nnhal LANGUAGES C)

option(NNHAL_WERROR "Treat compiler warnings as errors" OFF)
option(NNHAL_EMULATE_AVX512 "For tests: run the AVX-512 kernels on AVX2, through SIMDe" OFF)
option(NNHAL_VECTOR_KERNELS "Build the kernels for AVX or NEON beside the portable ones" ON)
set(NNHAL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT SKBUILD_PROJECT_VERSION)
  file(STRINGS pyproject.toml version_line REGEX "^version = " LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9][^\"]*" SKBUILD_PROJECT_VERSION "${version_line}")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")

set(native ${CMAKE_CURRENT_SOURCE_DIR}/drivers/nnhal_cpu/native)
include_directories(${native} hal/nnhal/include)
add_compile_definitions(_DEFAULT_SOURCE DRIVER_VERSION="${SKBUILD_PROJECT_VERSION}"
                        DRIVER_PROCESSOR="${CMAKE_SYSTEM_PROCESSOR}")
# Results must not depend on where a compiler chooses to fuse a multiplication and an addition.
# Data movement copies any element as an integer of its size, hence no strict aliasing.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
if(NNHAL_WERROR)
  add_compile_options(-Werror)
endif()
if(NNHAL_SANITIZE)
  add_compile_options(-fsanitize=${NNHAL_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${NNHAL_SANITIZE})
endif()

if(WIN32)
  set(other_system "/(os/|system_)posix[^/]*$")
else()
  set(other_system "/(os/|system_)windows[^/]*$")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${native}/*.c)
list(FILTER sources EXCLUDE REGEX ${other_system})
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${native}/kernels/*.c)
file(GLOB loops CONFIGURE_DEPENDS ${native}/loops/*.c)
list(REMOVE_ITEM sources ${kernels} ${native}/abi/export.c)
set_source_files_properties(${kernels} ${loops} PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # Interleaves the vectors that go through a function side by side, as Clang does unasked. In a
  # file with matrix tiles, it would spill their sums.
  set_property(SOURCE ${native}/kernels/elementwise.c ${native}/kernels/online_softmax.c
                      ${native}/kernels/recurrent.c
               APPEND PROPERTY COMPILE_OPTIONS -fschedule-insns -fsched-pressure)
endif()

# The object libraries of `cpu`, which its own library and libnnhal share.
add_library(cpu_objects OBJECT ${sources})
set(cpu_parts cpu_objects)

# Exported weights fit only the build that packed them, which a digest of its sources names.
file(GLOB_RECURSE everything ${native}/*.c ${native}/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${everything})
set(build "${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}")
foreach(path IN LISTS everything)
  file(SHA256 ${path} content)
  string(SHA256 build "${build}${content}")
endforeach()
set_source_files_properties(${native}/abi/serialization.c PROPERTIES COMPILE_DEFINITIONS
                            DRIVER_BUILD="${build}")

# A certificate asks more of a build: the same headers, system and flags too.
string(TOUPPER "CMAKE_C_FLAGS_${CMAKE_BUILD_TYPE}" flags)
string(APPEND build " ${SKBUILD_PROJECT_VERSION} ${CMAKE_SYSTEM_NAME} ${CMAKE_C_FLAGS} ${${flags}}"
       " ${NNHAL_SANITIZE} ${NNHAL_VECTOR_KERNELS} ${NNHAL_EMULATE_AVX512}")
file(GLOB headers hal/nnhal/include/nnhal/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(path IN LISTS headers CMAKE_CURRENT_LIST_FILE)
  file(SHA256 ${path} content)
  string(SHA256 build "${build}${content}")
endforeach()
set_source_files_properties(${native}/abi/driver.c PROPERTIES COMPILE_DEFINITIONS
                            DRIVER_BUILD_ID="${build}")

# The same kernel sources are compiled once for each instruction set.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernels})
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  set(cpu_parts ${cpu_parts} kernels_${isa} PARENT_SCOPE)
endfunction()

add_kernels(scalar)
if(NNHAL_VECTOR_KERNELS)
  set(family ${CMAKE_SYSTEM_PROCESSOR})
else()
  set(family none)
endif()
if(family MATCHES "x86_64|AMD64")
  set_property(SOURCE ${native}/abi/dispatch.c APPEND PROPERTY COMPILE_DEFINITIONS WITH_AVX)
  set(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx2 -DFOR_AVX2 ${avx2})
endif()
if(NNHAL_EMULATE_AVX512)
  add_kernels(avx512 -DFOR_AVX512 -DEMULATED_AVX512 ${avx2} -Og -w -Wno-psabi
              -I${CMAKE_CURRENT_SOURCE_DIR}/tests/cpu/emulation)
  set_property(SOURCE ${native}/abi/dispatch.c APPEND PROPERTY COMPILE_DEFINITIONS EMULATED_AVX512)
elseif(family MATCHES "x86_64|AMD64")
  add_kernels(avx512 -DFOR_AVX512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprfchw
              -mprefer-vector-width=512)
  # Processors with AVX-512 but no VNNI use the AVX2 kernels for quantized tensors.
  file(GLOB quantized ${native}/kernels/quantized/*.c)
  set_property(SOURCE ${quantized} APPEND PROPERTY COMPILE_OPTIONS
               $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,kernels_avx512>:-mavx512vnni>)
elseif(family MATCHES "aarch64|arm64|ARM64")
  set_property(SOURCE ${native}/abi/dispatch.c APPEND PROPERTY COMPILE_DEFINITIONS WITH_NEON)
  add_kernels(neon -DFOR_NEON)
  # The dot product extension adds nothing for floats. GCC's early scheduling would load all rows
  # of a tile at once, and push sums out of their registers. Every Mac has the extension by default.
  file(GLOB kernels ${native}/kernels/quantized/*.c)
  add_kernels(neondot -DFOR_NEON -DFOR_NEONDOT $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>
              $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

set(system_libraries -pthread m ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Worker threads may outlive the host's handle on a library.
  set(library_link_options LINKER:-z,nodelete)
endif()

add_library(nnhal_cpu SHARED ${native}/abi/export.c)
target_link_libraries(nnhal_cpu PRIVATE ${cpu_parts} ${system_libraries})
target_link_options(nnhal_cpu PRIVATE ${library_link_options})

set(nnhal_DIR ${CMAKE_CURRENT_SOURCE_DIR}/hal/nnhal/cmake)
if(SKBUILD)
  set_target_properties(nnhal_cpu PROPERTIES SUFFIX .so)
  install(TARGETS nnhal_cpu LIBRARY DESTINATION nnhal_cpu)
  add_subdirectory(drivers/nnhal_sample/native)
else()
  add_subdirectory(drivers/nnhal_sample/native EXCLUDE_FROM_ALL)
endif()
add_subdirectory(drivers/nnhal_opencl/native)
add_subdirectory(hal/runtime)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  add_subdirectory(hal/agent)
endif()

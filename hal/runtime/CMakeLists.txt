# libnnhal and nnhal-run, and in a build for Python the extension module that binds the executor.
include_directories(BEFORE .)

file(GLOB sources CONFIGURE_DEPENDS executor/*.c kernels/*.c os/*.c program/*.c scheduler/*.c)
list(FILTER sources EXCLUDE REGEX ${other_system})
add_library(runtime_objects OBJECT ${sources})

file(GLOB api CONFIGURE_DEPENDS api/*.c)
list(FILTER api EXCLUDE REGEX "/drivers\\.c$")
# What runs once for a model, or only after a failure, is built for size.
set(cold ${sources} ${api})
list(FILTER cold INCLUDE REGEX "/api/[^/]*$|/os/[^/]*$|/(failures|flat_graph|model|partitions|reader)\\.c$")
list(FILTER cold EXCLUDE REGEX "/api/(call|hash|sha256|xxh64)\\.c$|/os/(posix|windows)\\.c$")
set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
add_library(api_objects OBJECT ${api})
add_library(drivers_without_cpu OBJECT api/drivers.c)
add_library(drivers_with_cpu OBJECT api/drivers.c)
foreach(part api_objects drivers_without_cpu drivers_with_cpu)
  target_compile_definitions(${part} PRIVATE NNHAL_BUILDING_LIBRARY
                             NNHAL_RELEASE="${SKBUILD_PROJECT_VERSION}")
endforeach()
target_compile_definitions(drivers_with_cpu PRIVATE NNHAL_WITH_CPU)

file(STRINGS ../nnhal/include/nnhal/driver.h line REGEX "NNHAL_ABI_VERSION = ")
string(REGEX REPLACE ".*NNHAL_ABI_VERSION = ([0-9]+).*" "\\1" abi_version "${line}")

# Adds the libraries `name` and, with ELF, `name`_static, made of the object libraries that follow.
function(add_libraries name)
  foreach(part IN LISTS ARGN)
    list(APPEND objects $<TARGET_OBJECTS:${part}>)
  endforeach()

  add_library(${name} SHARED ${objects})
  set_target_properties(${name} PROPERTIES SOVERSION ${abi_version})
  target_link_libraries(${name} PRIVATE ${system_libraries})
  target_link_options(${name} PRIVATE ${library_link_options})
  set(libraries ${libraries} ${name} PARENT_SCOPE)
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    return()
  endif()

  # As one object with its hidden symbols made local, it shares no name with an application.
  add_custom_command(
    OUTPUT ${name}.o DEPENDS ${ARGN} ${objects} COMMAND_EXPAND_LISTS VERBATIM
    COMMAND ${CMAKE_LINKER} -r -o ${name}.o ${objects}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${name}.o)
  add_library(${name}_static STATIC ${name}.o)
  set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
  target_link_libraries(${name}_static INTERFACE ${system_libraries})
  set(libraries ${libraries} ${name} ${name}_static PARENT_SCOPE)
endfunction()

add_libraries(nnhal runtime_objects api_objects drivers_with_cpu ${cpu_parts} opencl_objects)
add_libraries(nnhal_runtime runtime_objects api_objects drivers_without_cpu)

file(GLOB cli CONFIGURE_DEPENDS cli/*.c)
if(cli)
  add_executable(nnhal-run ${cli} options/options.c)
  if(TARGET nnhal_static)
    target_link_libraries(nnhal-run PRIVATE nnhal_static)
  else()
    target_link_libraries(nnhal-run PRIVATE nnhal)
  endif()
endif()

# The execution provider for ONNX Runtime and the delegate for LiteRT, which find libnnhal beside them.
if(UNIX)
  file(GLOB shared CONFIGURE_DEPENDS plugin/*.c options/*.c os/*.c api/hash.c api/xxh64.c)
  list(FILTER shared EXCLUDE REGEX ${other_system})
  add_library(plugin_objects OBJECT ${shared})
  foreach(folder nnhal_onnx/provider nnhal_tflite/delegate)
    get_filename_component(role ${folder} NAME)
    file(GLOB own CONFIGURE_DEPENDS ../../adapters/${folder}/native/*.c)
    add_library(nnhal_${role} MODULE ${own})
    target_link_libraries(nnhal_${role} PRIVATE plugin_objects nnhal ${system_libraries})
    target_link_options(nnhal_${role} PRIVATE ${library_link_options})
    set_target_properties(nnhal_${role} PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
    list(APPEND plugins nnhal_${role})
  endforeach()
endif()

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  file(GLOB binding CONFIGURE_DEPENDS python/*.c)
  set_source_files_properties(python/statistics.c python/scale_search.c PROPERTIES
                              COMPILE_OPTIONS "-O3;-fno-trapping-math")
  add_library(_nnhal MODULE ${binding})
  target_link_libraries(_nnhal PRIVATE runtime_objects Python::Module Python::NumPy -pthread)
  set_target_properties(_nnhal PROPERTIES PREFIX "" SUFFIX .abi3.so)
  install(TARGETS _nnhal LIBRARY DESTINATION .)
endif()

include(install.cmake)

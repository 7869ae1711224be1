# The `opencl` driver: its objects for libnnhal, and its own library. It needs no OpenCL to build.
include_directories(BEFORE . ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB programs CONFIGURE_DEPENDS kernels/*.cl)
set(embedded "")
foreach(path IN LISTS programs)
  get_filename_component(name ${path} NAME_WE)
  file(READ ${path} text HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text ${text})
  string(APPEND embedded "{\"${name}\", \"${text}\"},\n")
endforeach()
file(GENERATE OUTPUT kernels.inc CONTENT "${embedded}")

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(opencl_objects OBJECT ${sources})
# Lowerings run once for a set of shapes, so they are built for size.
file(GLOB cold lowerings/*.c)
set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# Its identity for certificates continues that of `cpu`, which covers the headers and the flags.
file(GLOB everything */*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${everything})
foreach(path IN LISTS everything CMAKE_CURRENT_LIST_FILE)
  file(SHA256 ${path} content)
  string(SHA256 build "${build}${content}")
endforeach()
set_source_files_properties(driver/table.c PROPERTIES COMPILE_DEFINITIONS
                            DRIVER_BUILD_ID="${build}")

# It shares these with `cpu`, whose objects bring them into libnnhal.
file(GLOB shared ${native}/base/system_*.c ${native}/memory/region.c)
list(FILTER shared EXCLUDE REGEX ${other_system})
add_library(nnhal_opencl SHARED export.c ${shared})
set_target_properties(nnhal_opencl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(nnhal_opencl PRIVATE opencl_objects ${system_libraries})
target_link_options(nnhal_opencl PRIVATE ${library_link_options})
if(SKBUILD)
  set_target_properties(nnhal_opencl PROPERTIES SUFFIX .so)
  install(TARGETS nnhal_opencl LIBRARY DESTINATION nnhal_opencl)
endif()

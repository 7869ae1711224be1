# find_package(nnhal CONFIG) gives the target nnhal::headers, and the folder nnhal_INCLUDE_DIRS.
# A driver needs no more: the host loads it, and it never calls into the host.
get_filename_component(nnhal_INCLUDE_DIRS "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
if(NOT TARGET nnhal::headers)
  add_library(nnhal::headers INTERFACE IMPORTED)
  set_target_properties(nnhal::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES
                        "${nnhal_INCLUDE_DIRS}")
endif()

# An installed nnhal also has the libraries for applications: nnhal::nnhal and nnhal::nnhal_static,
# and without the `cpu` driver nnhal::nnhal_runtime and nnhal::nnhal_runtime_static.
include("${CMAKE_CURRENT_LIST_DIR}/nnhalTargets.cmake" OPTIONAL)

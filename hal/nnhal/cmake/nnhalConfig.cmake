# find_package(nnhal CONFIG) gives the target nnhal::headers, and the folder nnhal_INCLUDE_DIRS.
# There is no library to link: the host loads a driver, and a driver never calls into the host.
get_filename_component(nnhal_INCLUDE_DIRS "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
if(NOT TARGET nnhal::headers)
  add_library(nnhal::headers INTERFACE IMPORTED)
  set_target_properties(nnhal::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES
                        "${nnhal_INCLUDE_DIRS}")
endif()

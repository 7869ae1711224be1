# The executor, and in a build for Python the extension module that binds it.
file(GLOB sources CONFIGURE_DEPENDS executor/*.c kernels/*.c os/*.c program/*.c scheduler/*.c)
add_library(nnhal_runtime OBJECT ${sources})
target_include_directories(nnhal_runtime BEFORE PRIVATE .)

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  file(GLOB binding CONFIGURE_DEPENDS python/*.c)
  add_library(_nnhal MODULE ${binding})
  target_include_directories(_nnhal BEFORE PRIVATE .)
  target_link_libraries(_nnhal PRIVATE nnhal_runtime Python::Module Python::NumPy Threads::Threads)
  set_target_properties(_nnhal PROPERTIES PREFIX "" SUFFIX .abi3.so)
  install(TARGETS _nnhal LIBRARY DESTINATION .)
endif()

# The package's version is ABI.LEVEL, from the headers: find_package(nnhal 1.2) asks for version 1
# of the ABI, with an operator set of feature level 2 or later.
set(headers "${CMAKE_CURRENT_LIST_DIR}/../include/nnhal")
file(STRINGS "${headers}/driver.h" line REGEX "NNHAL_ABI_VERSION = ")
string(REGEX REPLACE ".*NNHAL_ABI_VERSION = ([0-9]+).*" "\\1" abi "${line}")
file(STRINGS "${headers}/operators.h" line REGEX "NNHAL_FEATURE_LEVEL = ")
string(REGEX REPLACE ".*NNHAL_FEATURE_LEVEL = ([0-9]+).*" "\\1" level "${line}")

set(PACKAGE_VERSION "${abi}.${level}")
if(PACKAGE_FIND_VERSION_MAJOR EQUAL abi AND NOT PACKAGE_FIND_VERSION_MINOR GREATER level)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()

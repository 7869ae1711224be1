# nnhal-agent, which serves a driver to `nnhal conform --remote`. See docs/remote.md.
set(NNHAL_AGENT_DRIVER cpu CACHE STRING
    "What nnhal-agent has linked in: cpu, none, or a driver's objects and libraries")

set(runtime ${CMAKE_CURRENT_SOURCE_DIR}/../runtime)
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(agent_objects OBJECT ${sources} ${runtime}/api/sha256.c ${runtime}/api/xxh64.c)
target_include_directories(agent_objects BEFORE PUBLIC . ${runtime})

# From an archive, the linker takes only the files that the agent needs.
add_library(agent_runtime STATIC $<TARGET_OBJECTS:runtime_objects>)

add_executable(nnhal-agent main.c)
target_link_libraries(nnhal-agent PRIVATE agent_objects agent_runtime)
if(NNHAL_AGENT_DRIVER STREQUAL cpu)
  target_sources(nnhal-agent PRIVATE ${native}/abi/export.c)
  target_link_libraries(nnhal-agent PRIVATE ${cpu_parts})
elseif(NOT NNHAL_AGENT_DRIVER STREQUAL none)
  target_link_libraries(nnhal-agent PRIVATE ${NNHAL_AGENT_DRIVER})
endif()
if(NOT NNHAL_AGENT_DRIVER STREQUAL none)
  target_compile_definitions(nnhal-agent PRIVATE WITH_DRIVER)
endif()
target_link_libraries(nnhal-agent PRIVATE ${system_libraries})

if(SKBUILD)
  install(TARGETS nnhal-agent DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  include(GNUInstallDirs)
  install(TARGETS nnhal-agent DESTINATION ${CMAKE_INSTALL_BINDIR})
endif()

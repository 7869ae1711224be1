# The `sample` driver. It also builds by itself, as a vendor's would, given nnhal_DIR.
cmake_minimum_required(VERSION 3.18)
project(nnhal_sample LANGUAGES C)

find_package(nnhal 1 CONFIG REQUIRED)

add_library(nnhal_sample MODULE compiler.c context.c execute.c lowering.c memory.c partition.c
            queue.c table.c simulator/engine.c simulator/memory.c simulator/numbers.c
            simulator/pages.c)
set_target_properties(nnhal_sample PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX .so)
target_compile_definitions(nnhal_sample PRIVATE _DEFAULT_SOURCE)
target_compile_options(nnhal_sample PRIVATE -O2 -ftree-vectorize)
target_link_libraries(nnhal_sample PRIVATE nnhal::headers m -pthread)
# A thread of the queue may still be ending when the host closes the library.
target_link_options(nnhal_sample PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
install(TARGETS nnhal_sample LIBRARY DESTINATION nnhal_sample)

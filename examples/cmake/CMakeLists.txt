# Embeds two variants of a kernel in a C program:  cmake -S . -B build -G Ninja && cmake --build build
cmake_minimum_required(VERSION 3.21)
project(embedded_kernel C)

find_program(COOPC coopc REQUIRED)

# Makes NAME.h from SOURCE for TARGET. Further arguments go to coopc.
function(add_kernel target name source)
    set(header "${CMAKE_CURRENT_BINARY_DIR}/${name}.h")
    add_custom_command(
        OUTPUT "${header}"
        COMMAND "${COOPC}" "${CMAKE_CURRENT_SOURCE_DIR}/${source}" ${ARGN}
                --emit header -o "${header}" --depfile "${header}.d"
        DEPENDS "${source}" "${COOPC}"
        DEPFILE "${header}.d"
        VERBATIM)
    target_sources(${target} PRIVATE "${header}")
    target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

add_executable(host host.c)
add_kernel(host scale_float scale.slang -DELEMENT=float)
add_kernel(host scale_half scale.slang -DELEMENT=half)

# Compiler settings for every target. No -march: the executable must run on any machine of its architecture.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# The demo's build is ready sooner because only its kernels are optimised.
set(CMAKE_CXX_FLAGS_DEMO "-O0 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Nearly all of a source's compile time goes on the libraries' headers, so a target's sources are compiled as one file.
# The private names of one target's sources must therefore differ.
option(CMAKE_UNITY_BUILD "Compile the sources of a target together." ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-semantic-interposition>")

if(TIDEMILL_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG -fno-omit-frame-pointer")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TIDEMILL_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${TIDEMILL_SANITIZE})
endif()

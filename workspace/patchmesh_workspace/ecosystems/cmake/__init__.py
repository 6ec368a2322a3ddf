"""C and C++ projects that are built with CMake and tested with CTest."""

# The standard installation of a GNU Radio module. There is nothing to compile; docs/installing.md has the steps.
cmake_minimum_required(VERSION 3.16)
project(gr-fsei NONE)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
        "import gnuradio.gr, filelock, h5py, matplotlib, numba, rich, safetensors, sigmf, sklearn, soundfile, torch, typer, zstandard"
    RESULT_VARIABLE import_status
    ERROR_VARIABLE import_error)
if(import_status)
    message(FATAL_ERROR "${Python3_EXECUTABLE} lacks GNU Radio or a library in pyproject.toml. "
                        "Install it, or select another interpreter with -DPython3_EXECUTABLE=.\n${import_error}")
endif()
execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
        "import os, sysconfig as s; print(os.path.relpath(s.get_path('purelib'), s.get_path('data')), end='')"
    OUTPUT_VARIABLE python_dir)
set(GR_PYTHON_DIR ${python_dir} CACHE STRING "Installation directory of the Python packages, relative to the prefix")

install(DIRECTORY python/fsei_core python/gnuradio training/fsei_training apps/fsei_cli
        DESTINATION ${GR_PYTHON_DIR}
        FILES_MATCHING PATTERN "*.py" PATTERN __pycache__ EXCLUDE)
install(DIRECTORY grc/ DESTINATION share/gnuradio/grc/blocks)
install(DIRECTORY examples/ DESTINATION share/gnuradio/examples/fsei)
file(WRITE ${CMAKE_BINARY_DIR}/fsei "#!${Python3_EXECUTABLE}\nfrom fsei_cli.main import main\n\nmain()\n")
install(PROGRAMS ${CMAKE_BINARY_DIR}/fsei DESTINATION bin)

add_custom_target(uninstall COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/scripts/uninstall.cmake)

enable_testing()
file(GLOB block_tests tests/qa_*.py)
foreach(test ${block_tests})
    get_filename_component(name ${test} NAME_WE)
    add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest ${test})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
        "PYTHONPATH=${CMAKE_SOURCE_DIR}/python:${CMAKE_SOURCE_DIR}/training:${CMAKE_SOURCE_DIR}/apps")
endforeach()

cmake_minimum_required(VERSION 3.21)
project(ccrcore LANGUAGES C)

option(CCR_WERROR "Treat warnings as errors" OFF)
option(CCR_LTO "Optimize at link time; turn it off for quick incremental builds" ON)
option(CCR_DEBUG "Count allocations, let tests make them fail, and use AddressSanitizer" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(core_dir ${PROJECT_SOURCE_DIR}/src/ccrcore/_core)

file(GLOB c_sources CONFIGURE_DEPENDS csrc/*/*.c ${core_dir}/*/*.c)
file(GLOB cython_sources CONFIGURE_DEPENDS ${core_dir}/*/*.pyx)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")  # shared queues need memfd and futexes
  list(FILTER c_sources EXCLUDE REGEX "/shm/[^/]+$")
  list(FILTER cython_sources EXCLUDE REGEX "/shm/[^/]+$")
endif()

# binding=False makes methods plain descriptors, whose calls the interpreter specializes.
set(directives
    freethreading_compatible=True binding=False auto_pickle=False cdivision=True
    embedsignature=True embedsignature.format=clinic)
list(JOIN directives "," directives)

foreach(source ${cython_sources})
  get_filename_component(name ${source} NAME_WE)
  set(output ${PROJECT_BINARY_DIR}/${name}.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND Python::Interpreter -m cython -3 --depfile -X ${directives}
            $<$<BOOL:${CCR_WERROR}>:-Werror> ${source} -o ${output}
    DEPENDS ${source}
    DEPFILE ${output}.dep
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND generated ${output})
endforeach()

# One extension file holds every module; _core/common/extension.py loads them from it.
python_add_library(_extension MODULE WITH_SOABI ${c_sources} ${generated})
target_include_directories(_extension PRIVATE csrc src/ccrcore src/ccrcore/include)
target_link_libraries(_extension PRIVATE Threads::Threads)
target_compile_options(_extension PRIVATE -Wall -fno-strict-aliasing
                       $<$<BOOL:${CCR_WERROR}>:-Werror>)
set_source_files_properties(${c_sources} PROPERTIES COMPILE_OPTIONS "-Wextra;-Wshadow")

if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  target_compile_definitions(_extension PRIVATE CCR_PARALLEL)
endif()

# Calls into the interpreter skip the PLT, and thread-locals skip `__tls_get_addr`.
include(CheckCCompilerFlag)
foreach(flag -fno-plt -mtls-dialect=gnu2)
  string(MAKE_C_IDENTIFIER "has${flag}" supported)
  check_c_compiler_flag(${flag} ${supported})
  if(${supported})
    target_compile_options(_extension PRIVATE ${flag})
  endif()
endforeach()

if(CCR_DEBUG)
  target_compile_definitions(_extension PRIVATE CCR_DEBUG)
  target_compile_options(_extension PRIVATE -g1 -fsanitize=address)
  target_link_options(_extension PRIVATE -fsanitize=address)
elseif(CCR_LTO)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT has_lto)
  set_property(TARGET _extension PROPERTY INTERPROCEDURAL_OPTIMIZATION ${has_lto})
endif()

install(TARGETS _extension LIBRARY DESTINATION ccrcore/_core)

# Defines muster::muster, the C++ library, and muster::c, the C one.
if(CMAKE_VERSION VERSION_LESS 4.4)
  set(muster_FOUND FALSE)
  set(muster_NOT_FOUND_MESSAGE "muster needs CMake 4.4 or later")
  return()
endif()
if(TARGET muster::muster)
  return()
endif()
get_filename_component(_muster "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(muster::muster INTERFACE IMPORTED)
set_target_properties(muster::muster PROPERTIES
  INTERFACE_COMPILE_FEATURES cxx_std_23
  INTERFACE_INCLUDE_DIRECTORIES "${_muster}/include"
  INTERFACE_LINK_DIRECTORIES "${_muster}/lib"
  INTERFACE_LINK_LIBRARIES -lmuster
  INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_muster}/lib:${_muster}/lib/muster")

add_library(muster::c SHARED IMPORTED)
set_target_properties(muster::c PROPERTIES
  IMPORTED_LOCATION "${_muster}/lib/libmuster_c.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_muster}/include/muster-c")
unset(_muster)

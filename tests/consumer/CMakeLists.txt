cmake_minimum_required(VERSION 4.4)
project(consumer C CXX)

find_package(muster 0.2 REQUIRED)
add_executable(hello ../../examples/hello.cc)
target_link_libraries(hello PRIVATE muster::muster)

add_executable(hello_c ../../examples/hello.c)
target_compile_features(hello_c PRIVATE c_std_23)
target_link_libraries(hello_c PRIVATE muster::c)

# The system's Abseil and protobuf, which are not muster's.
find_package(absl REQUIRED)
find_package(Protobuf REQUIRED)
add_executable(engine engine.cc)
set_target_properties(engine PROPERTIES CXX_STANDARD 17 ENABLE_EXPORTS ON)
target_link_libraries(engine PRIVATE muster::c absl::strings absl::synchronization protobuf::libprotobuf ${CMAKE_DL_LIBS})

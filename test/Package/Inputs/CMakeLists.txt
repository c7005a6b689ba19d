cmake_minimum_required(VERSION 3.20)
project(host LANGUAGES C CXX)

if(QNT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Qnt GIT_REPOSITORY ${QNT_GIT_URL} GIT_TAG origin/HEAD)
  FetchContent_MakeAvailable(Qnt)
else()
  find_package(Qnt 0.1 REQUIRED)
endif()

add_executable(host host.cpp)
target_link_libraries(host PRIVATE Qnt::QntPipelines)

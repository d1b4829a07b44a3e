# Finds the headers of CUDA 13 and cuDNN 9, in a toolkit or in NVIDIA's wheels. No compiler of NVIDIA's is needed.
#   KILN_CUDA_INCLUDE, KILN_CUDNN_INCLUDE   the folders, or NOTFOUND
#   KILN_CUDA_RPATH                         where programs in the build folder load the libraries from

set(roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
foreach(site ${CMAKE_PREFIX_PATH} ${Python_SITELIB})
  list(APPEND roots ${site}/nvidia/cu13 ${site}/nvidia/cudnn)
endforeach()

# Passes over older toolkits, and the part of a toolkit that PyTorch's wheels bring.
function(kiln_is_whole_cuda_13 result folder)
  set(${result} FALSE PARENT_SCOPE)
  if(EXISTS ${folder}/cublasLt.h AND EXISTS ${folder}/nvrtc.h AND EXISTS ${folder}/crt/host_defines.h
     AND EXISTS ${folder}/nvtx3)
    file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION 13")
    if(version)
      set(${result} TRUE PARENT_SCOPE)
    endif()
  endif()
endfunction()

find_path(KILN_CUDA_INCLUDE cuda.h HINTS ${roots} PATH_SUFFIXES include VALIDATOR kiln_is_whole_cuda_13)
find_path(KILN_CUDNN_INCLUDE cudnn_graph.h HINTS ${roots} PATH_SUFFIXES include)

foreach(folder ${KILN_CUDA_INCLUDE} ${KILN_CUDNN_INCLUDE})
  cmake_path(GET folder PARENT_PATH root)
  list(APPEND KILN_CUDA_RPATH ${root}/lib64 ${root}/lib)
endforeach()

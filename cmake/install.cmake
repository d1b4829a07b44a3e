# What `cmake --install` lays out. A wheel holds the same tree inside its package folder.

include(CMakePackageConfigHelpers)

install(TARGETS tensorkiln EXPORT tensorkiln LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS tensorkiln_command RUNTIME DESTINATION bin)
install(DIRECTORY include/tensorkiln DESTINATION include)

install(EXPORT tensorkiln NAMESPACE tensorkiln:: FILE tensorkiln-config.cmake DESTINATION lib/cmake/tensorkiln)
write_basic_package_version_file(tensorkiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorkiln-config-version.cmake DESTINATION lib/cmake/tensorkiln)

# The notices of the libraries that are compiled in or copied.
foreach(package libcli11-dev libgomp1 libhwy-dev libprotozero-dev libxxhash-dev nlohmann-json3-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION share/doc/tensorkiln/${package} OPTIONAL)
endforeach()

if(SKBUILD)
  install(TARGETS tensorkiln_python LIBRARY DESTINATION .)
endif()

if(TARGET tensorkiln_cuda)
  # NVIDIA's wheels, as seen from site-packages/tensorkiln/lib, come before the toolkit.
  set_target_properties(tensorkiln_cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cudnn/lib;/usr/local/cuda/lib64")
  install(TARGETS tensorkiln_cuda tensorkiln_nvrtc DESTINATION lib)
endif()

# kiln_install_private(LIBRARY SONAME) installs a copy that only tensorkiln sees.
function(kiln_install_private library soname)
  file(REAL_PATH ${library} file)
  install(PROGRAMS ${file} DESTINATION lib/tensorkiln RENAME ${soname})
endfunction()

if(TARGET kiln_cpu)
  set_property(TARGET tensorkiln APPEND PROPERTY INSTALL_RPATH $ORIGIN/tensorkiln)
  get_target_property(onednn DNNL::dnnl LOCATION)
  kiln_install_private(${onednn} libtensorkiln_dnnl.so)
  install(DIRECTORY ${dnnl_DIR}/../../../share/doc/onednn DESTINATION share/doc/tensorkiln OPTIONAL)
  if(SKBUILD AND OpenMP_gomp_LIBRARY) # A wheel cannot ask for a system package.
    kiln_install_private(${OpenMP_gomp_LIBRARY} libgomp.so.1)
  endif()
endif()

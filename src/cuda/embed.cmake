# Writes OUTPUT, a C++ file that holds the text of each of FILES, for NVRTC to include by name.
set(rows "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  cmake_path(GET path FILENAME name)
  string(APPEND rows "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/embedded_headers.h\"

std::span<const kiln::cuda::EmbeddedHeader> kiln::cuda::embedded_headers() {
  static constexpr EmbeddedHeader kHeaders[] = {
${rows}  };
  return kHeaders;
}
")

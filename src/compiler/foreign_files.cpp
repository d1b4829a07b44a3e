#include "compiler/foreign_files.h"

#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "import/weights.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kKeras =
    "a Keras file holds no graph. Run keras.models.load_model(FILE).export(FOLDER), and compile that folder";
constexpr std::string_view kPyTorch =
    "PyTorch's files are not read. Load it in PyTorch, and give the module to tensorkiln.compile with samples, or "
    "export it with torch.onnx.export";
constexpr std::string_view kWeights =
    "a safetensors or GGUF file holds weights and no graph. Load the model in its framework, and give the module to "
    "tensorkiln.compile with samples, or export it to ONNX";
constexpr std::string_view kTensorRt =
    "it is a TensorRT plan, which only TensorRT can run. Compile the ONNX model that it was built from";
constexpr std::string_view kLiteRt = "LiteRT files are not read. Compile the SavedModel that it was converted from";
constexpr std::string_view kArchive = "it is an archive. Unpack it, and name the model inside";
constexpr std::string_view kPickle =
    "it is a Python pickle, such as a checkpoint of PyTorch or Paddle. Load it there, and export the model";
constexpr std::string_view kPage = "it is a web page, as a failed download leaves. Download the file itself";

struct Magic {
  size_t offset;
  std::string_view bytes;
  std::string_view advice;
};

constexpr std::array kMagics{
    Magic{0, "\x89HDF\r\n", kKeras},
    Magic{0, "ftrt", kTensorRt},
    Magic{0, "ptrt", kTensorRt},
    Magic{4, "TFL3", kLiteRt},
    Magic{4, "ORTM", "ONNX Runtime's own format is not read. Compile the .onnx file that it was converted from"},
    Magic{0, "GGUF", kWeights},
    Magic{4, "\0\0\0\0{\""sv, kWeights},  // The upper half of its header's length, and the start of that JSON.
    Magic{0, "PK\3\4", kArchive},
    Magic{0, "\x1f\x8b", kArchive},
    Magic{257, "ustar\0"sv, kArchive},
    Magic{257, "ustar  \0"sv, kArchive},
    Magic{0, "\x80\2", kPickle},
    Magic{0, "\x80\4", kPickle},
    Magic{0, "\x80\5", kPickle},
    Magic{0, "<!DOCTYPE", kPage},
    Magic{0, "<!doctype", kPage},
    Magic{0, "<html", kPage},
    Magic{0, "<?xml", "it is XML, such as OpenVINO's. Compile the model that it was converted from"},
};

/// Names that say more than the first bytes do, which may be those of any zip archive or any text.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kExtensions{{
    {".keras", kKeras},
    {".h5", kKeras},
    {".pt", kPyTorch},
    {".pth", kPyTorch},
    {".pt2", kPyTorch},
    {".tflite", kLiteRt},
    {".pbtxt", "protobuf's text format is not read. Save the model with as_text=False"},
    {".textproto", "protobuf's text format is not read. Save the model in binary"},
    {".onnxtxt", "ONNX's text format is not read. Run onnx.save(onnx.load(FILE), \"model.onnx\")"},
    {".prototxt", "protobuf's text format is not read, nor are Caffe's models. Convert it to binary ONNX"},
    {".pdparams", "it holds Paddle's weights and no graph. Export the model with paddle.jit.save"},
}};

std::string_view advice_for(const std::string& path, std::string_view contents) {
  for (const auto& [extension, advice] : kExtensions) {
    if (has_extension(path, extension)) return advice;
  }
  // A zip archive lists its members at its end, but PyTorch's pickle also comes first.
  if (contents.starts_with("PK") && contents.substr(0, 512).contains("data.pkl")) return kPyTorch;
  for (const auto& [offset, bytes, advice] : kMagics) {
    if (offset < contents.size() && contents.substr(offset).starts_with(bytes)) return advice;
  }
  return "";
}

}  // namespace

void refuse_foreign_file(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return;
  const MappedFile file(path);
  refuse_lfs_pointer(file, path + ": it");
  if (const std::string_view advice = advice_for(path, file.contents()); !advice.empty()) fail("{}: {}", path, advice);
}

}  // namespace kiln

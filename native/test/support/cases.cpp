#include "test/support/cases.h"

#include <filesystem>
#include <fstream>
#include <set>

#include <nlohmann/json.hpp>

#include "error.h"
#include "test/support/options.h"

namespace pagewise::test {
namespace {

using nlohmann::json;

class Case {
 public:
  explicit Case(const std::string& name) : path_(options().cases + "/" + name) {
    std::ifstream file = open(".safetensors");
    file.read(reinterpret_cast<char*>(&headerBytes_), sizeof headerBytes_);
    std::string header(headerBytes_, ' ');
    file.read(header.data(), static_cast<std::streamsize>(headerBytes_));
    tensors_ = json::parse(header);
    std::string text;
    std::getline(open(".json"), text, '\0');
    about_ = json::parse(text);
  }

  const json& about() const { return about_; }

  template <class Element = float>
  std::vector<Element> tensor(const std::string& name) const {
    const size_t begin = tensors_.at(name).at("data_offsets").at(0);
    const size_t end = tensors_.at(name).at("data_offsets").at(1);
    std::vector<Element> values((end - begin) / sizeof(Element));
    std::ifstream file = open(".safetensors");
    file.seekg(static_cast<std::streamoff>(sizeof headerBytes_ + headerBytes_ + begin));
    if (!file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(end - begin))) {
      throw std::runtime_error(concat(path_, ".safetensors ends inside ", name));
    }
    return values;
  }

 private:
  std::ifstream open(const char* extension) const {
    std::ifstream file(path_ + extension, std::ios::binary);
    if (!file) throw std::runtime_error(concat("cannot open ", path_, extension));
    return file;
  }

  std::string path_;
  uint64_t headerBytes_ = 0;
  json tensors_;
  json about_;
};

std::set<std::string> caseNames() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(options().cases)) {
    if (entry.path().extension() == ".safetensors") names.insert(entry.path().stem().string());
  }
  return names;
}

RecordedLayer readLayer(const std::string& name, const Case& recorded, const json& layer) {
  const int index = layer.at("index");
  const std::string own = concat("layer.", index, ".");
  const std::string source = concat("layer.", layer.value("sharesKvWith", index), ".");
  LayerSpec spec =
      specOf({layer.at("queryHeads"), layer.at("kvHeads"), layer.at("keyDim"), layer.at("valueDim")},
             KvType::kF32, KvType::kF32);
  spec.scale = layer.at("scale");
  spec.window = layer.value("window", 0);
  spec.softcap = layer.value("softcap", 0.0);
  spec.kv.valueInKey = layer.value("valueInKey", false);
  if (layer.value("sinks", false)) spec.sinks = recorded.tensor(own + "sinks");
  const Tensors tensors{recorded.about().at("tokens"), 0, recorded.tensor(own + "q"),
                        recorded.tensor(source + "k"),
                        spec.kv.valueInKey ? Floats{} : recorded.tensor(source + "v")};
  return {concat(name, " layer ", index), spec, tensors, recorded.tensor(own + "out")};
}

}  // namespace

std::vector<RecordedLayer> denseLayers() {
  std::vector<RecordedLayer> layers;
  for (const std::string& name : caseNames()) {
    const Case recorded(name);
    if (recorded.about().at("kind") != "attention") continue;
    for (const json& layer : recorded.about().at("layers")) {
      if (!layer.contains("indexer")) layers.push_back(readLayer(name, recorded, layer));
    }
  }
  return layers;
}

std::vector<RecordedRope> ropeCases() {
  std::vector<RecordedRope> ropes;
  for (const std::string& name : caseNames()) {
    const Case recorded(name);
    const json& about = recorded.about();
    if (about.at("kind") != "rope") continue;
    const int heads = about.at("kvHeads");
    const int dim = about.at("keyDim");
    const Floats keys = recorded.tensor("rotated");
    const Floats invFreq = recorded.tensor("inv_freq");
    RecordedRope rope{name,
                      specOf({heads, heads, dim, dim}, KvType::kF32, KvType::kF32),
                      {about.at("tokens"), 0, {}, keys, keys},
                      {}};
    rope.spec.rope =
        Rope{{invFreq.begin(), invFreq.end()}, about.at("layout") == "interleaved", about.at("rotaryOffset")};
    for (size_t i = 0; i < about.at("deltas").size(); ++i) {
      rope.shifted[about.at("deltas").at(i)] = recorded.tensor(concat("shifted.", i));
    }
    ropes.push_back(rope);
  }
  return ropes;
}

RecordedQuant quantCase(KvType type) {
  const Case recorded("quant");
  const std::string format = infoOf(type).name;
  return {recorded.about().at("rows"), recorded.about().at("columns"), recorded.tensor("input"),
          recorded.tensor<uint8_t>(format + ".bytes"), recorded.tensor(format + ".dequantized")};
}

}  // namespace pagewise::test

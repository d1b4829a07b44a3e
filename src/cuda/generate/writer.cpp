#include "cuda/generate/writer.h"

#include "base/error.h"

namespace kiln::cuda {

using Kind = Parameter::Kind;

Writer::Writer(const Problem& problem, int lanes, bool members)
    : problem_(problem), lanes_(lanes), wide_(!fits_32_bits(problem.region, problem.sizes)), members_wanted_(members) {}

Code Writer::parameter(const Parameter& wanted, const std::string& type) {
  const auto place = std::find(parameters_.begin(), parameters_.end(), wanted) - parameters_.begin();
  constexpr std::array kNames{"input", "output", "constant", "workspace", "status", "step",
                              "sizes", "size",   "divisor",  "beside",    "settled"};
  const std::string name = format("{}_{}", kNames.at(static_cast<size_t>(wanted.kind)), place);
  if (place == std::ssize(parameters_)) {
    parameters_.push_back(wanted);
    fields_ += format("  alignas(8) {} {};\n", type, name);
  }
  return code("arguments.{}", name);
}

Code Writer::input(int index) {
  return parameter({Kind::Input, index},
                   format("const {}*", storage_name(problem_.region.node().input(index).dtype())));
}

Code Writer::output(int index) {
  const int own = problem_.region.node().output_count();
  const Value output = index < own ? problem_.region.node().output(index) : problem_.sequel->node().output(index - own);
  return parameter({Kind::Output, index}, storage_name(output.dtype()) + "*");
}

Code Writer::operand(size_t index) {
  const View view = problem_.region.operand(index);
  const Code base = input(problem_.region.input_index(view.base));
  return code("{} + {}", base, print(view.offset));
}

Code Writer::constant(const Packing& packing) {
  const auto place = std::ranges::find(constants_, packing.input, &Packing::input) - constants_.begin();
  if (place == std::ssize(constants_)) constants_.push_back(packing);
  const Values& own = problem_.region.node().inputs();
  const auto input = static_cast<size_t>(packing.input);
  const DType dtype = (input < own.size() ? own[input] : problem_.sequel->node().input(input - own.size())).dtype();
  return parameter({Kind::Constant, static_cast<int>(place)}, format("const {}*", storage_name(dtype)));
}

Code Writer::workspace(DType dtype) { return parameter({Kind::Workspace}, storage_name(dtype) + "*"); }

Code Writer::status() {
  const Code word = parameter({Kind::Status}, "int32_t*");
  return code("{}, {}", word, parameter({Kind::Step}, "int32_t"));
}

Code Writer::beside() { return parameter({Kind::Beside}, "bool"); }

std::string Writer::wait_for_sizes() {
  if (problem_.device_symbols.empty()) return "";
  return format("  wait_for_producers({});\n", parameter({Kind::Settled}, "bool"));
}

Code Writer::device_size(const std::string& symbol) {
  const auto& symbols = problem_.device_symbols;
  const auto place = std::find(symbols.begin(), symbols.end(), symbol) - symbols.begin();
  return code("{}[{}]", parameter({Kind::DeviceSizes}, "int64_t*"), place);
}

Size Writer::variable(const Code& expression, const Size& bound) {
  // No symbol of a model starts with a percent sign.
  const std::string name = "%" + expression.text;
  variables_[name] = expression;
  return Size::symbol(name, {0, std::clamp<int64_t>(bound.range().high, 1, Size::kLargest) - 1});
}

Size Writer::lane() { return variable({"lane", Stage::Early, true}, lanes_); }

bool Writer::varies(const Size& size) const {
  std::set<std::string> names;
  size.collect_symbols(names);
  return std::any_of(names.begin(), names.end(),
                     [&](const std::string& name) { return variables_.contains(name) && variables_.at(name).varies; });
}

bool Writer::is_known_to_host(const Size& size) const {
  std::set<std::string> names;
  size.collect_symbols(names);
  const auto& on_device = problem_.device_symbols;
  return std::none_of(names.begin(), names.end(), [&](const std::string& name) {
    return variables_.contains(name) || std::find(on_device.begin(), on_device.end(), name) != on_device.end();
  });
}

Code Writer::print(const Size& size) {
  if (size.is_constant()) return wide_ ? code("({}LL)", size) : code("({})", size);
  if (is_known_to_host(size)) return parameter({Kind::Size, wide_, size}, wide_ ? "int64_t" : "Index");
  // Terms with the same run-time factors share one coefficient, which the host computes.
  std::map<std::string, std::pair<Code, Size>> products;
  Size rest = size.constant_term();
  for (const Term& term : size.terms()) {
    Term known{term.coefficient, {}};
    std::optional<Code> factors;
    for (const auto& factor : term.factors) {
      if (is_known_to_host(Size::from_terms({{1, {factor}}}))) {
        known.factors.push_back(factor);
      } else {
        factors = factors ? code("{} * {}", *factors, print(*factor)) : print(*factor);
      }
    }
    Size& sum = factors ? products.try_emplace(factors->text, *factors, 0).first->second.second : rest;
    sum = sum + Size::from_terms({known});
  }
  std::optional<Code> total;
  const auto add = [&](const Code& part) { total = total ? code("{} + {}", *total, part) : part; };
  for (const auto& [text, product] : products) {
    add(product.second == 1 ? product.first : code("{} * {}", product.first, print(product.second)));
  }
  if (rest != 0) add(print(rest));
  return code("({})", *total);
}

std::string Writer::print_list(const Shape& sizes) {
  std::vector<Code> printed;
  for (const Size& size : sizes) printed.push_back(print(size));
  return join(printed);
}

Code Writer::print(const Atom& atom) {
  if (atom.kind == Atom::Kind::Symbol) {
    const auto own = variables_.find(atom.text);
    if (own != variables_.end()) return own->second;
    printed_device_symbols_.insert(atom.text);
    return code("Index({})", device_size(atom.text));
  }
  if (atom.kind == Atom::Kind::FloorDivide) return print_division(atom.left, atom.right);
  const Code left = print(atom.left);
  const Code right = print(atom.right);
  if (atom.kind == Atom::Kind::Broadcast) return code("({} == 1 ? {} : {})", left, right, left);
  return code("{}(Index{{{}}}, Index{{{}}})", atom.kind == Atom::Kind::Min ? "min" : "max", left, right);
}

Code Writer::print_division(const Size& dividend, const Size& divisor) {
  const Code left = print(dividend);
  const bool by_multiplying = !wide_ && !divisor.is_constant() && is_known_to_host(divisor);
  const Code right = by_multiplying ? parameter({Kind::Divisor, 0, divisor}, "Divisor") : print(max(divisor, 1));
  return code("{}(Index{{{}}}, {})", dividend.range().low < 0 ? "floor_quotient" : "quotient", left, right);
}

void Writer::append(Stage stage, const std::string& line) {
  statements_.at(static_cast<int>(stage)) += std::string(2 * scopes_.size(), ' ') + line + "\n";
}

Code Writer::let(const std::string& type, const Code& expression) {
  const std::string key = type + " " + expression.text;
  if (std::optional<Code> known = recall(key)) return *std::move(known);
  const Stage stage = scopes_.size() > 1 ? Stage::Late : expression.stage;
  std::string name = format("v{}", next_name_++);
  const std::string declaration = format("{} {}{};", type, name, expression.varies ? "[kLanes]" : "");
  if (members_wanted_ && stage != Stage::Late) {
    members_.at(static_cast<int>(stage)) += format("    {}\n", declaration);
    name = (stage == Stage::Early ? "constants." : "operands.") + name;
  } else {
    append(stage, declaration);
  }
  if (expression.varies) name += "[lane]";
  append(stage, format("{}{} = {};", expression.varies ? "KILN_EACH_LANE " : "", name, expression));
  return remember(key, {name, stage, expression.varies});
}

std::string Writer::declare(const std::string& type, int count, const Code& initial) {
  std::string name = format("v{}", next_name_++);
  append(Stage::Late, format("{} {}[] = {{{}}};", type, name, join(std::vector(count, initial))));
  return name;
}

void Writer::write(const Code& statement) {
  append(Stage::Late, format("{}{};", statement.varies ? "KILN_EACH_LANE " : "", statement));
}

Size Writer::open_loop(const Size& bound, const Size& first, int64_t step, int unroll) {
  const std::string name = format("i{}", next_name_++);
  const Code start = print(first);
  const Code end = print(bound);
  append(Stage::Late, format("#pragma unroll {}", unroll));
  append(Stage::Late, format("for (Index {0} = {1}; {0} < {2}; {0} += {3}) {{", name, start, end, step));
  scopes_.emplace_back();
  return variable({name, Stage::Late}, bound);
}

void Writer::close_loop() {
  scopes_.pop_back();
  append(Stage::Late, "}");
}

std::optional<Code> Writer::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  return std::nullopt;
}

Code Writer::remember(const std::string& key, Code value) { return scopes_.back()[key] = std::move(value); }

std::string Writer::declarations() const {
  const std::string sequel = sequel_source_.empty() ? "" : "  sequel::Arguments sequel;\n";
  return format("{}constexpr int kLanes = {};\n\nstruct alignas(8) Arguments {{\n{}{}}};\n\n", sequel_source_, lanes_,
                fields_, sequel);
}

void Writer::add_sequel(const Writer& sequel, std::string_view definitions) {
  sequel_source_ = format("\nnamespace sequel {{\n{}{}}}\n\n", sequel.declarations(), definitions);
  sequel_parameters_ = sequel.parameters_;
  for (Parameter& parameter : sequel_parameters_) {
    if (parameter.kind == Kind::Input) parameter.index += static_cast<int>(problem_.region.node().inputs().size());
    if (parameter.kind == Kind::Output) parameter.index += problem_.region.node().output_count();
  }
}

Kernel Writer::finish(std::string entry, std::string_view header, std::string_view definitions) const {
  Kernel kernel{std::move(entry),
                format("#include \"arithmetic.cuh\"\n#include \"{}\"\n\nusing namespace kiln;\nusing Index = {};\n{}{}",
                       header, wide_ ? "int64_t" : "int32_t", declarations(), definitions),
                parameters_};
  kernel.parameters.append_range(sequel_parameters_);
  return kernel;
}

Code Writer::sizes_are_invalid() {
  // A requirement may involve sizes from anywhere in the graph, which need not fit this kernel's indices.
  const bool was_wide = std::exchange(wide_, true);
  std::vector<Code> breaches;
  for (const Requirement& requirement : problem_.region.node().graph().requirements()) {
    const auto is_mentioned = [&](const std::string& symbol) {
      return requirement.left.depends_on(symbol) || requirement.right.depends_on(symbol);
    };
    // Any other symbol may not have been set yet.
    const auto mentioned = std::ranges::count_if(printed_device_symbols_, is_mentioned);
    if (mentioned == 0 || mentioned != std::ranges::count_if(problem_.device_symbols, is_mentioned)) continue;
    const Code left = print(requirement.left);
    const Code right = print(requirement.right);
    Code broken = code("{} {} {}", left, requirement.relation == Requirement::Relation::AtMost ? ">" : "!=", right);
    if (requirement.relation == Requirement::Relation::EqualOrOne) broken = code("{} && {} != 1", broken, left);
    breaches.push_back(code("({})", broken));
  }
  wide_ = was_wide;
  if (breaches.empty()) return code("false");
  return code("[&] {{ using Index = int64_t; return {}; }}()", join(breaches, " || "));
}

Kernel Writer::finish_statements(std::string entry, std::string_view header, int threads, const Code& idle) {
  const std::string sizes = wait_for_sizes();
  const Code invalid = sizes_are_invalid(), overlaps = beside();
  const std::string definition =
      format(R"(extern "C" __global__ __launch_bounds__({}) void {}(const __grid_constant__ Arguments arguments) {{
{}  if ({} || {}) return outlast_producers();
{}  wait_for_producers({});
  release_consumers();
{}{}  outlast_producers();
}}
)",
             threads, entry, sizes, idle, invalid, statements(Stage::Early), overlaps, statements(Stage::Loading),
             statements(Stage::Late));
  return finish(std::move(entry), header, definition);
}

}  // namespace kiln::cuda

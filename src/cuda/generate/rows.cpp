// Kernels for Rows regions. A team of threads shares each row, and makes one pass over it for each level of reductions.
#include <bit>

#include "cuda/generate/emitter.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

/// The domain, seen as rows (the kept axes) of columns (the reduced axes).
struct Rows {
  explicit Rows(const Node& reduction)
      : domain(reduction.input(0).shape()), kept(reduction.output().shape()), reduced(domain.size(), 1) {
    for (const int64_t axis : reduction.attributes().integers("axes")) reduced[axis] = domain[axis];
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      if (domain[axis] != 1) columns_are_contiguous = reduced[axis] != 1;
    }
  }

  Shape domain;
  Shape kept;
  Shape reduced;
  /// Lanes, and neighbouring threads, follow memory: along a row if this holds, and across rows if not.
  bool columns_are_contiguous = true;
};

struct Teams {
  int lanes;
  int members;
  int per_block;
  int threads() const { return members * per_block; }
};

/// Reductions grouped so that each depends only on those of earlier groups.
std::vector<std::vector<const Node*>> levels_of(const Region& region) {
  std::vector<std::vector<const Node*>> levels;
  std::unordered_map<const Node*, size_t> depth;
  for (const Node* node : region.body().nodes()) {
    size_t level = 0;
    for (const Value input : node->inputs()) level = std::max(level, depth.at(&input.producer()));
    if (node->op() == Op::Reduce) {
      levels.resize(std::max(levels.size(), level + 1));
      levels[level++].push_back(node);
    }
    depth[node] = level;
  }
  return levels;
}

class RowKernel {
 public:
  RowKernel(const Problem& problem, const Rows& rows, const Teams& teams)
      : emitter_(problem, teams.lanes), writer_(emitter_.writer()), rows_(rows), teams_(teams) {
    const bool along = rows.columns_are_contiguous;
    row_lanes_ = along ? 1 : teams.lanes;
    column_lanes_ = along ? teams.lanes : 1;
    team_count_ = *divide_exactly(product(rows.kept), row_lanes_);
    const int fast = along ? teams.members : teams.per_block;
    const Code minor = code("Index(threadIdx.x % {})", fast);
    const Code major = code("Index(threadIdx.x / {})", fast);
    member_ = writer_.variable(along ? minor : major, teams.members);
    // Teams past the end take part in the barriers, so they repeat the last row and store nothing.
    const Size team =
        writer_.variable(code("(Index(blockIdx.x) * {} + {})", teams.per_block, along ? major : minor), Size::kLargest);
    exists_ = within({}, team, team_count_);
    const Size row = writer_.variable(writer_.let("Index", writer_.print(min(team, team_count_ - 1))), team_count_);
    row_ = emitter_.indexer().split(row * row_lanes_ + (along ? 0 : writer_.lane()), rows.kept);
  }

  Candidate candidate() {
    const Region& region = emitter_.region();
    for (const auto& level : levels_of(region)) reduce(level);
    std::vector<int> full_outputs;
    for (int output = 0; output < region.node().output_count(); ++output) {
      if (region.node().output(output).count() == product(rows_.kept)) {
        emitter_.compute_output(output, row_, rows_.kept);
      } else {
        full_outputs.push_back(output);
      }
    }
    emitter_.store_outputs(within(exists_, member_, 1));
    if (!full_outputs.empty()) {
      for_each_column([&](const Index& index, const Guard& guard) {
        for (const int output : full_outputs) emitter_.compute_output(output, index, rows_.domain, guard);
      });
    }
    const Code idle = code("Index(blockIdx.x) * {} >= {}", teams_.per_block, writer_.print(team_count_));
    return single_kernel(writer_.problem(), format("rows:{}x{}x{}", teams_.per_block, teams_.members, teams_.lanes),
                         writer_.finish_statements("kiln_rows", "reduce.cuh", teams_.threads(), idle), teams_.threads(),
                         team_count_ * teams_.members);
  }

 private:
  /// A short row is written out, so that it stays in registers from pass to pass. A long one is read again.
  void for_each_column(const std::function<void(const Index&, const Guard&)>& visit) {
    constexpr int64_t kMostInRegisters = 64;
    const Size packets = *divide_exactly(product(rows_.reduced), column_lanes_);
    const auto visit_packet = [&](const Size& packet, const Guard& guard) {
      Index index =
          emitter_.indexer().split(packet * column_lanes_ + (column_lanes_ > 1 ? writer_.lane() : 0), rows_.reduced);
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + row_[axis];
      visit(index, guard);
    };
    const bool is_short = packets.is_constant() &&
                          packets.constant() <= teams_.members * std::min<int64_t>(8, kMostInRegisters / teams_.lanes);
    if (is_short) {
      for (int64_t first = 0; first < packets.constant(); first += teams_.members)
        visit_packet(member_ + first, within({}, member_ + first, packets));
    } else {
      visit_packet(writer_.open_loop(packets, member_, teams_.members, 4), {});
    }
    emitter_.store_outputs(exists_);
    if (!is_short) writer_.close_loop();
  }

  void reduce(const std::vector<const Node*>& level) {
    std::vector<std::string> totals;
    for (const Node* node : level) {
      const DType dtype = node->output().dtype();
      totals.push_back(
          writer_.declare(register_name(dtype), row_lanes_, identity_of(node->attributes().op("combine"), dtype)));
    }
    const auto total = [&](size_t which) {
      return code("{}[{}]", Code{totals[which], Stage::Late}, writer_.print(row_lanes_ > 1 ? writer_.lane() : 0));
    };
    for_each_column([&](const Index& index, const Guard& guard) {
      for (size_t which = 0; which < level.size(); ++which) {
        const Code element = emitter_.value(level[which]->input(0), index, guard);
        Code update = code("if ({0}) {1} = scalar::{2}({1}, {3})", emitter_.condition(guard), total(which),
                           level[which]->attributes().op("combine"), element);
        update.varies = teams_.lanes > 1;
        writer_.write(update);
      }
    });
    for (size_t which = 0; which < level.size(); ++which) {
      writer_.write(code("reduce_across<{}, {}, {}>({}, [](auto a, auto b) {{ return scalar::{}(a, b); }})",
                         teams_.members, rows_.columns_are_contiguous ? 1 : teams_.per_block, teams_.threads(),
                         totals[which], level[which]->attributes().op("combine")));
      emitter_.define(level[which]->output(), total(which));
    }
  }

  Emitter emitter_;
  Writer& writer_;
  const Rows& rows_;
  Teams teams_;
  int row_lanes_;
  int column_lanes_;
  Size team_count_;
  Size member_;
  Guard exists_;
  Index row_;
};

int power_of_two_covering(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

/// Teams whose members each take about `share` packets of a row.
Teams teams_for(const Problem& problem, const Rows& rows, int64_t share) {
  const int64_t columns = product(rows.reduced).range(problem.sizes).high;
  if (rows.columns_are_contiguous) {
    const int lanes = widest_lanes(problem.region, product(rows.reduced));
    const int members = power_of_two_covering(ceil_divide(columns, lanes * share), 1024);
    return {lanes, members, std::max(1, 128 / members)};
  }
  const int lanes = widest_lanes(problem.region, product(rows.kept));
  const auto contiguous =
      std::find_if(rows.reduced.rbegin(), rows.reduced.rend(), [](const Size& size) { return size != 1; }) -
      rows.reduced.rbegin();
  const int64_t neighbours = product(std::span(rows.kept).last(contiguous)).range(problem.sizes).high / lanes;
  // Static shared memory holds a partial result for each lane of each reduction of each warp.
  const int threads = problem.region.reductions().size() > 4 ? 64 : 256;
  const int members =
      power_of_two_covering(ceil_divide(columns, share), threads / power_of_two_covering(neighbours, 8));
  return {lanes, members, std::max(power_of_two_covering(neighbours, 8), std::min(128, threads) / members)};
}

}  // namespace

Candidates row_candidates(const Problem& problem) {
  const Rows rows(*problem.region.reductions().front());
  const bool many_rows =
      product(rows.kept).range(problem.sizes).high > int64_t{problem.architecture.multiprocessors} * 16;
  Candidates candidates;
  int last_members = 0;
  for (const int64_t share : many_rows ? std::array{4, 1} : std::array{1, 4}) {
    const Teams teams = teams_for(problem, rows, share);
    if (std::exchange(last_members, teams.members) != teams.members)
      candidates.push_back(RowKernel(problem, rows, teams).candidate());
  }
  return candidates;
}

}  // namespace kiln::cuda

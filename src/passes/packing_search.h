// Finds the part of a graph that need not run on padding.
#pragma once

#include <optional>
#include <unordered_set>

#include "ir/target.h"

namespace kiln {

/// The attentions under one mask of keys, and what is made of their results token by token. Each of its values is
/// [batch, tokens, ...], and a token reaches another only as a key of those attentions.
struct Encoder {
  Value bias;
  Size batch, tokens;
  std::unordered_set<const Node*> members = {};
  /// All other nodes that read a member, or attend under the mask. Each reads only some tokens:
  ///   Attention  with queries of its own: the keys that are not masked
  ///   Slice      a fixed number of each sequence
  ///   Multiply   where the other operand, which no member affects, is not zero
  ///   Select     where its condition, likewise, chooses the member
  std::unordered_set<const Node*> readers = {};

  bool holds(Value x) const { return members.contains(&x.producer()); }
  bool spans_tokens(Value x) const { return x.rank() >= 2 && x.size(0) == batch && x.size(1) == tokens; }
  /// Whether the node does the same to each token, and knows nothing of its place but through its operands.
  bool is_tokenwise(const Node& node) const;
  /// For a Slice, Multiply or Select among the readers: bools that broadcast to [batch, tokens].
  Value tokens_read_by(const Node& reader) const;
};

/// Whether it is an Attention that hides keys from all heads and queries alike, and in no other way.
bool masks_keys(const Node& node);

/// The encoder of such a node's mask. Nothing if an output may observe all of its tokens.
std::optional<Encoder> find_encoder(const Node& attention, const Target& target);

}  // namespace kiln

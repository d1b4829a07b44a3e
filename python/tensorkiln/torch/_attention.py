"""Attention, spelled out where the exporter would differ from eager PyTorch or has nothing."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten


def masked_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A query that may see no key gives zeros, where the exporter's would give the mean of the values."""
    if attn_mask is None or dropout_p or is_causal:
        return NotImplemented
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_full((), -torch.inf))
    scores = query @ key.transpose(-2, -1) * (int(query.shape[-1]) ** -0.5 if scale is None else scale)
    weights = (scores + attn_mask).softmax(-1).to(value.dtype)
    return torch.where(weights.isnan(), weights.new_zeros(()), weights) @ value


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fast path of nn.MultiheadAttention. Its mask hides what is not zero, and type 1 is a mask of keys."""
    query, key, value = (
        torch.unflatten(functional.linear(x, weight, bias), -1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(-2, -1) * int(width // heads) ** -0.5
    if mask is not None:
        hidden = (mask[:, None, None] if mask_type == 1 else mask).bool()
        scores = scores + torch.where(hidden, scores.new_full((), -torch.inf), scores.new_zeros(()))
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_zeros(0)
    return result, weights.mean(1) if average_attn_weights else weights


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fast path of nn.TransformerEncoderLayer."""
    projections, (uses_gelu, norm_first, epsilon), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        arguments: list[Any] = [x, x, x, width, heads, *projections, mask, False, False, mask_type]
        return multi_head_attention(*arguments)[0]

    def feed_forward(x: Tensor) -> Tensor:
        inner = functional.linear(x, *dense[:2])
        return functional.linear(functional.gelu(inner) if uses_gelu else inner.relu(), *dense[2:])

    for block, (weight, bias) in (attend, norms[:2]), (feed_forward, norms[2:]):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, epsilon)
    return x


DECOMPOSITIONS: dict[Any, Any] = {
    aten.scaled_dot_product_attention.default: masked_attention,
    aten._native_multi_head_attention.default: multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: encoder_layer,
}

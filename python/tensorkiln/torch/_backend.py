"""Takes Dynamo's graph to a functional ATen graph. AOTAutograd replays mutations and aliases around the engines."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext

from .._error import Error
from . import _onnx
from ._nodes import log, value_of
from ._weights import FrozenGraph

OPTIONS = ("precision", "threads", "cache_dir")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` may have `precision`, `threads` and `cache_dir`, as in `tensorkiln.compile`.

    Every `mode` is the same, since engines are always tuned and always use CUDA graphs.
    """
    if unknown := sorted(set(options or {}) - set(OPTIONS)):
        raise Error(f"{unknown[0]!r} is not an option of this back end, which takes {', '.join(OPTIONS)}")
    context = TracingContext.get()
    is_pure = True

    def freeze(graph: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        nonlocal is_pure
        facts = context.fw_metadata
        assert facts is not None
        mutated = {index for index, info in enumerate(facts.input_info) if info.mutates_data or info.mutates_metadata}
        _onnx.promote_types(graph)
        frozen = FrozenGraph(graph, set(facts.static_input_indices) - mutated, options or {})
        is_pure = frozen.is_pure and not mutated
        return frozen

    inputs = [_without_gradient(value, context) for value in example_inputs]
    with _onnx.decompositions() as table:
        try:
            forward = aot_module_simplified(module, inputs, freeze, decompositions=table)  # type: ignore[arg-type]
        except TorchDynamoException:  # Dynamo's own signals, such as to trace again with a float held constant.
            raise
        except Exception as error:
            log.warning("a graph stays in PyTorch, which cannot export it: %s", str(error).partition("\n")[0])
            return module.forward

    results = [value_of(node) for node in module.graph.output_node().args[0]]  # type: ignore[union-attr]
    differentiable = [isinstance(result, Tensor) and result.requires_grad for result in results]
    if not any(differentiable):
        return forward
    if not is_pure:
        log.warning(
            "a graph stays in PyTorch: it records gradients, and draws random numbers or updates its inputs. "
            "For inference, call model.eval() and run under torch.no_grad()"
        )
        return module.forward
    return lambda *arguments: _Recomputed.apply(forward, module, differentiable, *arguments)


def _without_gradient(value: Any, context: TracingContext) -> Any:
    """AOTAutograd traces only the forward pass if no input needs a gradient."""
    if not (isinstance(value, Tensor) and value.requires_grad):
        return value
    detached = value.detach()
    if value in context.tensor_to_context:  # It says which sizes are dynamic.
        context.tensor_to_context[detached] = context.tensor_to_context[value]
    return detached


class _Recomputed(torch.autograd.Function):
    """Engines keep no activations, so a backward pass first runs the graph again in PyTorch."""

    @staticmethod
    def forward(
        context: Any, forward: Callable[..., Any], module: fx.GraphModule, differentiable: list[bool], *arguments: Any
    ) -> Any:
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        context.save_for_backward(*(None if tensor.is_inference() else tensor for tensor in tensors))
        context.module, context.arguments = module, arguments
        device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
        context.autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        results = tuple(forward(*arguments))
        constant = [result for result, wanted in zip(results, differentiable, strict=True) if not wanted]
        context.mark_non_differentiable(*(result for result in constant if isinstance(result, Tensor)))
        return results

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        _ = context.saved_tensors  # Raises if one was changed in place.
        wanted = context.needs_input_grad[3:]
        with torch.enable_grad(), torch.autocast(*context.autocast):
            # Fresh views, so that a gradient stops at its argument even if one argument was made from another.
            arguments = [x.view_as(x) if want else x for x, want in zip(context.arguments, wanted, strict=True)]
            results = context.module(*arguments)
        pairs = [(y, dy) for y, dy in zip(results, gradients, strict=True) if getattr(y, "requires_grad", False)]
        outputs, seeds = zip(*pairs, strict=True)
        leaves = [x for x, want in zip(arguments, wanted, strict=True) if want]
        found = iter(
            torch.autograd.grad(outputs, leaves, seeds, allow_unused=True, create_graph=torch.is_grad_enabled())
        )
        return None, None, None, *(next(found) if want else None for want in wanted)

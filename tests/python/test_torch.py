"""`torch.compile(backend="tensorkiln")` and `tensorkiln.compile` on a module, against eager PyTorch."""

import copy
import gc
import logging
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tensorkiln


@pytest.fixture(autouse=True)
def fresh(caplog):
    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "tensorkiln")
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def builds(caplog):
    return lambda: [message for message in caplog.messages if message.startswith("built ")]


@pytest.fixture
def notes(caplog):
    return lambda: [each.message for each in caplog.records if (each.name, each.levelname) == ("tensorkiln", "WARNING")]


def compiled(model, **options):
    return torch.compile(model, backend="tensorkiln", **options)


def check(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def small(device):
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 3)).to(device).eval()


@torch.library.custom_op("tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


@pytest.mark.slow
def test_the_back_end_is_found_with_no_import():
    script = "import torch; print(torch.compile(lambda x: x * 2 + 1, backend='tensorkiln')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3.0\n"


def test_one_engine_serves_every_shape(device, builds, notes):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)

        def forward(self, x):
            batch, length, _ = x.shape
            heads = self.project(self.norm(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)
            return {"y": mixed.reshape(batch * length, 16), "half": x[:, : length // 2] + torch.arange(16).to(x) * 0.5}

    model = Block().to(device).eval()
    fast = compiled(model, dynamic=True)
    for shape in (3, 5), (2, 9), (7, 4):
        x = torch.randn(*shape, 16, device=device)
        check(fast(x), model(x))
    assert (len(builds()), notes()) == (1, [])


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorchs_own_layers(device, notes, norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).to(device).eval()

    def function(x, padding):
        y = layer(x, src_key_padding_mask=padding)
        return layer.self_attn(y, y, y, key_padding_mask=padding), layer.self_attn(y, y, y, need_weights=False)[0]

    x, padding = torch.randn(2, 5, 16, device=device), torch.tensor([[0, 0, 0, 1, 1], [0] * 5], device=device).bool()
    check(compiled(function)(x, padding), function(x, padding))
    assert notes() == []


def test_hidden_rows_literal_tensors_and_mixed_types(device, notes):
    def function(x, visible):
        y = functional.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], visible, enable_gqa=True)
        y[..., 0] = 1
        return y * torch.tensor([1.0, 2, 3, 4], device=device), visible.sum(0).clamp(0, 1.5)

    x, visible = (
        torch.randn(1, 4, 3, 4, device=device),
        torch.tensor([[1, 1, 0], [0] * 3, [1, 0, 1]], device=device) > 0,
    )
    check(compiled(function)(x, visible), function(x, visible))
    assert notes() == ["aten.clamp.default stays in PyTorch: PyTorch cannot export it for these types"]


def test_channels_last_tensors_keep_their_layout(device, notes):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)).to(device).eval()
    x = torch.randn(2, 3, 9, 7, device=device).to(memory_format=torch.channels_last)
    actual, expected = compiled(model)(x), model(x)
    check(actual, expected)
    assert (actual.stride(), notes()) == (expected.stride(), [])


def test_what_cannot_be_converted_stays_in_pytorch_with_a_note(device, builds, notes):
    def function(x):
        y = torch.fft.fft(triple(x.sin() + 1)).abs()
        y = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,)) * 2
        return torch.linalg.det(y[:, :4].reshape(-1, 2, 2)).cos() + y.flatten().sum(), y.flatten() * x.shape[0]

    fast = compiled(function, dynamic=True)
    for rows in 3, 5:
        x = torch.randn(rows, 6, device=device)
        assert_close(fast(x), function(x), rtol=1e-4, atol=1e-3)
    assert builds()
    assert "tests.triple.default stays in PyTorch: PyTorch cannot export it to ONNX" in notes()
    assert not any("aten.mul" in note for note in notes())
    assert any("complex64" in note for note in notes())


def test_mutations_aliases_and_random_numbers_behave_as_in_pytorch(device):
    def function(x, total):
        y = x.exp()
        total.add_(y.sum())
        return y, y[1:], x.t(), torch.rand_like(y) + y

    results = []
    for each in function, compiled(function):
        torch.manual_seed(1)
        x, total = torch.randn(3, 4, device=device), torch.ones((), device=device)
        outputs = each(x, total)
        outputs[1].zero_()
        outputs[2].neg_()
        results.append((outputs, x, total))
    check(*results)


def test_numbers_that_change_between_calls(device):
    def function(x, count, scale):
        return (x * scale).repeat(abs(count), 1) + count

    fast = compiled(function)
    x = torch.randn(2, 3, device=device)
    for count, scale in (2, 0.5), (3, 1.5), (-4, 2.5):
        check(fast(x, count, scale), function(x, count, scale))


def test_engines_follow_the_weights(device, builds, notes):
    first, second, x = small(device), small(device), torch.randn(2, 4, device=device)
    fast = compiled(lambda model, x: model(x))
    for model in first, second, first, second:
        check(fast(model, x), model(x))
    assert len(builds()) == 2

    first[0].weight.data = torch.randn_like(first[0].weight)
    check(fast(first, x), first(x))
    for _ in range(6):
        first[2].bias.add_(1)
        check(fast(first, x), first(x))
    assert len(builds()) == 5
    assert notes() == ["1 weights keep changing, so engines read them on each call, which is slower"]

    weight = weakref.ref(second[0].weight)
    del model, second
    gc.collect()
    assert weight() is None


def test_weights_with_no_version_are_read_on_each_call(device):
    with torch.inference_mode():
        model, x = small(device), torch.randn(2, 4, device=device)
        fast = compiled(model)
        for _ in range(2):
            model[0].weight.mul_(2)
            check(fast(x), model(x))


def test_gradients_come_from_pytorch(device, builds, notes):
    model = small(device)
    twin = copy.deepcopy(model)
    x = torch.randn(5, 4, device=device)
    with torch.enable_grad():
        compiled(model)(x).square().sum().backward()
        twin(x).square().sum().backward()
        assert (len(builds()), notes()) == (1, [])
        assert compiled(nn.Sequential(model, nn.Dropout()))(x).requires_grad
    check([each.grad for each in model.parameters()], [each.grad for each in twin.parameters()])
    assert "call model.eval()" in notes()[0]


def test_precision_follows_autocast_or_the_options(device, builds):
    model, x = small(device), torch.randn(2, 4, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compiled(model)(x), model(x), rtol=2e-2, atol=2e-2)
    assert_close(compiled(model, options={"precision": "fp16"})(x), model(x), rtol=1e-2, atol=1e-2)
    assert [" in bf16," in builds()[0], " in fp16," in builds()[1]] == [True, True]


@pytest.mark.parametrize(("options", "message"), [({"precision": "fp17"}, "fp17"), ({"speed": 1}, "not an option")])
def test_bad_options_are_errors(cpu, options, message):
    with pytest.raises(Exception, match=message):
        compiled(small(cpu), options=options)(torch.ones(2, 4))


def test_runs_follow_the_current_stream(gpu):
    model, x = small(gpu), torch.zeros(64, 4, device=gpu)
    fast = compiled(model)
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        check(fast(x), model(x))


def test_calls_can_be_captured_in_a_cuda_graph(gpu):
    model, x = small(gpu), torch.zeros(64, 4, device=gpu)
    fast, graph = compiled(model), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    x.fill_(1)
    graph.replay()
    check(y, model(x))


def test_a_module_becomes_one_engine_that_can_be_saved(device, tmp_path):
    class Scorer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = small("cpu")

        def forward(self, x, mask, square=False):
            y = self.layers(x) * mask[..., None]
            return {"scores": y * y if square else y, "parts": (y.sum(1), None)}

    model = Scorer().eval()
    sample = {"x": torch.randn(1, 5, 4), "mask": torch.ones(1, 5).numpy(), "square": True}
    tensorkiln.compile(model, device, samples=[sample]).save(tmp_path / "scorer.kiln")
    x, mask = torch.randn(3, 7, 4), torch.rand(3, 7)
    outputs = tensorkiln.load(tmp_path / "scorer.kiln", device).run({"x": x, "mask": mask})
    expected = model(x, mask, square=True)
    check(outputs, {"scores": expected["scores"].numpy(), "parts_0": expected["parts"][0].numpy()})


@pytest.mark.parametrize(
    ("module", "samples", "message"),
    [
        (nn.ReLU().eval(), [], "needs an example"),
        (nn.Dropout(), [torch.ones(2)], "training mode"),
        (nn.Linear(3, 2).eval(), [torch.ones(2, 4)], "cannot export this Linear.*shapes cannot be multiplied"),
        (nn.ReLU().eval(), [([torch.ones(2)],)], "list of tensors"),
    ],
)
def test_mistakes_with_modules(module, samples, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(module, samples=samples)

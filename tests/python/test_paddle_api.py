"""tensorkiln.paddle, and Paddle's files when they are misplaced or damaged. Nothing here needs Paddle."""

import contextlib
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tensorkiln
from bench.paddle_models import printed_page
from tensorkiln import paddle as inference

# Both hold relu(x[n, 3] @ WEIGHT + BIAS), as written by Paddle, and share model.pdiparams.
DATA = Path(__file__).parent / "data" / "paddle_linear"
WEIGHT, BIAS = np.arange(6, dtype=np.float32).reshape(3, 2), np.float32([1, -1])


@pytest.fixture(params=[".json", ".pdmodel"])
def program(request, tmp_path, cpu):
    shutil.copy(DATA / "model.pdiparams", tmp_path)
    return Path(shutil.copy(DATA / f"model{request.param}", tmp_path))


def assert_predicts(predictor, rows=4):
    x = np.random.default_rng(rows).standard_normal((rows, 3), np.float32)
    assert predictor.get_input_names() == ["x"]
    handle = predictor.get_input_handle("x")
    handle.reshape(x.shape)
    handle.copy_from_cpu(x)
    expected = np.maximum(x @ WEIGHT + BIAS, 0)
    x[:] = 0
    assert predictor.run()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert (output.shape(), output.type()) == ([rows, 2], inference.DataType.FLOAT32)
    np.testing.assert_allclose(output.copy_to_cpu(), expected, atol=1e-5)


def test_every_way_to_name_a_model(program):
    folder, weights = program.parent, program.with_suffix(".pdiparams")
    (folder / "config.json").write_text("{}")
    other = shutil.copy(weights, folder / "__params__")
    for arguments in [
        [folder],
        [folder / "model"],
        [program],
        [weights],
        [program, weights],
        [folder, "model"],
        [program, other],
    ]:
        assert_predicts(inference.create_predictor(inference.Config(*arguments)))
    config = inference.Config()
    config.set_model_buffer(program.read_bytes(), program.stat().st_size, weights.read_bytes(), weights.stat().st_size)
    assert_predicts(inference.create_predictor(inference.Config(config)))


def test_a_script_for_paddle_trt(program, device):
    config = inference.Config(program)
    config.enable_use_gpu(500, 0)
    config.enable_tensorrt_engine(workspace_size=1 << 30, precision_mode=inference.PrecisionType.Float32)
    config.set_trt_dynamic_shape_info(
        {"x": [1, 3], "tmp_0": [1]}, {"x": [8, 3], "tmp_0": [9]}, {"x": [5, 3], "tmp_0": [2]}
    )
    config.set_optim_cache_dir(program.parent / "cache")
    config.enable_memory_optim()
    config.delete_pass("conv_transpose_eltwiseadd_bn_fuse_pass")
    if device == "cpu":
        config.disable_gpu()
    predictor = inference.create_predictor(config)
    assert predictor.engines[0].inputs[0].optimum == (5, 3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: assert_predicts(predictor.clone(), rows), range(1, 20)))
    [result] = predictor.run([np.ones((1, 3), np.float32)])
    assert result.numpy().tolist() == [[7, 8]]


def test_collected_shapes_are_tuned_for(program):
    ranges = program.parent / "ranges.pbtxt"
    config = inference.Config(program)
    config.collect_shape_range_info(ranges)
    predictor = inference.create_predictor(config)
    for rows in (2, 7, 7, 9):
        assert_predicts(predictor, rows)
    config = inference.Config(program)
    config.enable_tuned_tensorrt_dynamic_shape(ranges, True)
    assert inference.create_predictor(config).engines[0].inputs[0].optimum == (7, 3)
    fields = "min_shape: [1, 3]\r\n# opt_shape: 7\r\nopt_shape : [5, 3] max_shape: 9 max_shape: 3 name: 'x'"
    ranges.write_text(f"shape_range_info: {{ {fields} }}", "utf-8-sig")
    assert inference.create_predictor(config).engines[0].inputs[0].optimum == (5, 3)


def test_a_predictor_takes_sizes_that_the_model_does_not_declare(cpu, tmp_path):
    shutil.copy(DATA / "model.pdiparams", tmp_path)
    (tmp_path / "model.json").write_text(re.sub(r"\[\s*-1,", "[2,", (DATA / "model.json").read_text()))
    predictor = inference.create_predictor(inference.Config(tmp_path))
    assert predictor.engines[0].inputs[0].shape == (2, 3)
    assert_predicts(predictor, 5)
    [engine] = predictor.engines
    for rows in (2, 9):
        assert_predicts(predictor, rows)
    assert predictor.engines == [engine]
    with pytest.raises(tensorkiln.Error, match=r"has the shape \(2, 4\)"):
        predictor.run([np.ones((2, 4), np.float32)])


def test_the_declared_size_of_a_picture_is_tuned_for(cpu, shared_model):
    assert tensorkiln.compile(shared_model("ppocr_mobile_v2_cls"), cpu).inputs[0].optimum == (1, 3, 32, 100)


def test_convert_writes_an_engine_that_a_config_finds(program):
    prefix = program.parent / "converted" / "v1.5"
    shapes = inference.Input(min_input_shape=(1, 3), optim_input_shape=(6, 3), max_input_shape=(9, 3))
    inference.convert(
        program, inference.TensorRTConfig([shapes], save_model_dir=prefix, precision_mode=inference.PrecisionMode.FP16)
    )
    predictor = inference.create_predictor(inference.Config(f"{prefix}.json", f"{prefix}.pdiparams"))
    assert (predictor.engines[0].precision, predictor.engines[0].inputs[0].optimum) == ("fp16", (6, 3))
    assert_predicts(predictor)


def test_convert_calibrates_int8_on_the_warmup_data(program):
    def convert(given):
        return inference.convert(
            program, inference.TensorRTConfig([given], precision_mode=inference.PrecisionMode.INT8)
        )

    data = [np.linspace(-1, 1, 3 * rows, dtype=np.float32).reshape(rows, 3) for rows in (1, 8, 32)]
    predictor = convert(inference.Input(data))
    assert predictor.engines[0].precision == "int8"
    np.testing.assert_allclose(predictor.run([data[1]])[0], np.maximum(data[1] @ WEIGHT + BIAS, 0), atol=0.1)
    with pytest.raises(tensorkiln.Error, match="needs samples"):
        convert(inference.Input(None, (1, 3), (9, 3), (4, 3)))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda config: config.enable_low_precision_io(), "low-precision"),
        (lambda config: config.enable_xpu(), "device"),
        (lambda config: inference.create_predictor(config).run(), "no data yet"),
        (lambda config: inference.create_predictor(config).run([]), "takes: x"),
        (lambda config: inference.create_predictor(config).get_input_handle("y"), "inputs are: x"),
        (lambda config: inference.create_predictor(config).get_input_handle("x").set_lod([[0, 1]]), "LoD"),
        (lambda config: inference.create_predictor(inference.Config(config.prog_file(), "absent")), "absent"),
    ],
)
def test_refusals(cpu, action, message):
    with pytest.raises(tensorkiln.Error, match=message):
        action(inference.Config(DATA))


def test_a_folder_of_several_models_is_refused(program):
    shutil.copy(DATA / "model.pdmodel", program.parent / "other.pdmodel")
    with pytest.raises(tensorkiln.Error, match="several models"):
        tensorkiln.compile(program.parent, "cpu")


def test_weights_must_fit_exactly(program):
    weights = program.with_suffix(".pdiparams")
    whole = weights.read_bytes()
    transposed = whole.replace(b"\x10\x03\x10\x02", b"\x10\x02\x10\x03")
    for contents in [whole * 2, transposed, *(whole[:length] for length in range(len(whole)))]:
        weights.write_bytes(contents)
        with pytest.raises(tensorkiln.Error, match="does not fit the model"):
            tensorkiln.compile(program, "cpu")
    weights.unlink()
    with pytest.raises(tensorkiln.Error, match="is missing"):
        tensorkiln.compile(program, "cpu")


def test_a_truncated_program_is_refused_or_whole(program):
    """Only the versions follow the last block of a legacy program."""
    whole = program.read_bytes()
    for length in range(0, len(whole), 7):
        program.write_bytes(whole[:length])
        with contextlib.suppress(tensorkiln.Error):
            assert_predicts(inference.create_predictor(inference.Config(program)))


def test_a_damaged_program_never_crashes(program):
    random, whole, refused = np.random.default_rng(0), program.read_bytes(), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.choice(list(b"\0\1\x7f\xff-019"))
        program.write_bytes(damaged)
        try:
            tensorkiln.compile(program, "cpu", threads=1)
        except tensorkiln.Error:
            refused += 1
    assert refused > 50


def test_a_detector_marks_the_same_pixels_in_fp16(device, shared_model):
    engines = (tensorkiln.compile(shared_model("ppocr_v3_det"), device, precision) for precision in ("fp16", "fp32"))
    half, full = (engine.run({"x": printed_page(1, 320, 480)})["sigmoid_0.tmp_0"] > 0.3 for engine in engines)
    assert full.mean() > 0.05
    assert np.mean(half == full) >= 0.999


def test_the_example_marks_the_text(cpu, shared_model, tmp_path):
    page, marked = tmp_path / "page.png", tmp_path / "marked.png"
    picture = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(picture).text((20, 30), "Fired in the kiln", "black", font_size=28)
    picture.save(page)
    example = Path(__file__).parents[2] / "examples" / "detect_text.py"
    subprocess.run([sys.executable, example, shared_model("ppocr_v3_det"), page, marked], check=True)
    rows, _ = (np.array(Image.open(marked)) != np.array(picture)).any(axis=-1).nonzero()
    assert len(rows) > 1000
    assert 30 <= rows.min() < rows.max() <= 65

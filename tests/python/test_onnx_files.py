"""The ways that an ONNX file can be laid out, and the errors for files that are damaged or unsupported."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest

import tensorkiln

WEIGHT = np.arange(300, dtype=np.float32)
ADD_WEIGHT = "g (float[300] x) => (float[300] y) { y = Add(x, w) }"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 1200\n"


def run(path, **inputs):
    return tensorkiln.compile(path, device="cpu").run(inputs)


def refusal(path):
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(path, device="cpu")
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.fixture
def external(save_model, tmp_path):
    """Writes a model whose weight lies at `location`, but not the weight."""

    def write(location, offset=0):
        model = onnx.load(save_model(ADD_WEIGHT, w=WEIGHT))
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, WEIGHT.nbytes)
        model.graph.initializer[0].ClearField("raw_data")
        path = tmp_path / "folder/model.onnx"
        path.parent.mkdir()
        path.write_bytes(model.SerializeToString())
        return path

    return write


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_reads_external_data_at_any_offset(offset, external):
    path = external("weights.bin", offset)
    (path.parent / "weights.bin").write_bytes(bytes(offset) + WEIGHT.tobytes())
    np.testing.assert_array_equal(run(path, x=WEIGHT)["y"], 2 * WEIGHT)


def test_follows_the_links_of_a_download_cache(external, tmp_path):
    blob = external("weights.bin")
    (blob.parent / "blob").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(blob)
    (tmp_path / "snapshot/weights.bin").symlink_to(blob.parent / "blob")
    np.testing.assert_array_equal(run(tmp_path / "snapshot/model.onnx", x=WEIGHT)["y"], 2 * WEIGHT)


@pytest.mark.parametrize("location", ["../folder2/weights.bin", "{elsewhere}", "link.bin", "linked/weights.bin"])
def test_refuses_external_data_outside_the_folder(location, external, tmp_path):
    elsewhere = tmp_path / "folder2/weights.bin"
    elsewhere.parent.mkdir()
    elsewhere.write_bytes(WEIGHT.tobytes())
    path = external(location.format(elsewhere=elsewhere))
    (path.parent / "link.bin").symlink_to(elsewhere)
    (path.parent / "linked").symlink_to(elsewhere.parent)
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(("location", "complaint"), [("absent/../link.bin", "missing"), ("link.bin\0/x", "damaged")])
def test_no_spelling_hides_a_link(location, complaint, external, tmp_path):
    (tmp_path / "secret").write_bytes(WEIGHT.tobytes())
    path = external(location)
    (path.parent / "link.bin").symlink_to(tmp_path / "secret")
    assert complaint in refusal(path)


def test_does_not_wait_for_a_pipe(external):
    path = external("pipe")
    os.mkfifo(path.parent / "pipe")
    assert "it is not a file" in refusal(path)


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [(None, "missing"), (WEIGHT.tobytes()[:-1], "truncated"), (LFS_POINTER.encode(), "git lfs pull")],
    ids=["missing", "truncated", "pointer"],
)
def test_explains_bad_external_data(contents, complaint, external):
    path = external("weights.bin")
    if contents is not None:
        (path.parent / "weights.bin").write_bytes(contents)
    message = refusal(path)
    assert "weights.bin" in message
    assert complaint in message


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int64", "uint64", "bool"])
def test_reads_tensors_stored_as_lists_of_numbers(dtype, save_model):
    array = np.arange(-50, 50).astype(dtype)
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    weight = onnx.helper.make_tensor("w", element, array.shape, array.tolist(), raw=False)
    graph = onnx.helper.make_graph([], "g", [], [onnx.helper.make_tensor_value_info("w", element, [100])], [weight])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)])
    np.testing.assert_array_equal(run(save_model(model))["w"], array, strict=True)


def test_inlines_functions_with_their_attributes_and_opsets(save_model):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[N] x) => (y, z) { y = local.Outer<slope = 0.5>(x) z = local.Outer(x) }
        <domain: "local", opset_import: ["local": 1]>
        Outer <slope> (a) => (b) { b = local.Inner<factor: float = @slope>(a) }
        <domain: "local", opset_import: ["": 11]>
        Inner <factor: float = 0.25> (a, low) => (b) {
            c = LeakyRelu<alpha: float = @factor>(a) d = Clip(c, low) b = Unsqueeze<axes = [0]>(d)
        }
    """)
    outputs = run(save_model(model), x=np.array([-8, 8], np.float32))
    assert outputs["y"].tolist() == [[-4, 8]]
    assert outputs["z"].tolist() == [[-2, 8]]


def test_takes_nodes_in_any_order_and_skips_unused_ones(save_model):
    path = save_model("g (float[N] x) => (y) { y = Neg(a) unused = Unheard(x) a = Abs(x) }")
    assert run(path, x=np.array([-1, 2], np.float32))["y"].tolist() == [-1, -2]


def test_dimensions_share_a_size_only_if_they_share_a_name(save_model):
    names = ["a b", "a_b", "a+b", "min", "2*n", "größe", "?", "?", "", "", "a b"]
    model = onnx.load(save_model("g (float[1] x) => (y) { y = Shape(x) }"))
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, names))
    path = save_model(model)
    shape = [1, 2, 3, 1, 2, 3, 1, 2, 1, 2, 1]
    assert run(path, x=np.zeros(shape, np.float32))["y"].tolist() == shape
    with pytest.raises(tensorkiln.Error):
        run(path, x=np.zeros([*shape[:-1], 2], np.float32))


def test_lists_every_blocker_and_blames_nothing_downstream(save_model):
    message = refusal(
        save_model("""g (float[2,2] x, string[1] words, bool c) => (y, z, v) {
            [first] a = Unheard(x) [innocent] b = Relu(a) [second] y = vendor.Magic(b)
            [third] z = Softmax<axis = 5>(x)
            [branch] v = If<then_branch = t () => (p) { [inner] p = StringSplit(x) },
                            else_branch = e () => (q) { [harmless] q = Neg(x) }>(c)
        }""")
    )
    for place in ['"first" (Unheard)', '"second" (vendor.Magic)', '"third" (Softmax)', '"inner" (StringSplit)']:
        assert f"node {place}" in message
    assert 'input "words"' in message
    assert "innocent" not in message
    assert "harmless" not in message


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("y = Conv(x, filter, three)", "the bias has 3 entries for 4 channels"),
        ("y = Conv<group = 2>(x, filter)", "the input has 2 channels, but the filter takes 4"),
        ("y = Conv<strides = [0, 1]>(x, filter)", "strides must be 2 numbers of at least 1"),
        ("y = Conv<kernel_shape = [5, 5]>(x, filter)", "kernel_shape differs"),
        ('y = Conv<auto_pad = "SAME">(x, filter)', 'the auto_pad "SAME" is not supported'),
        ("y = Conv(x)", "input 1 is missing"),
        ("y = Relu(x, x)", "too many"),
        ("y = Relu<alpha = 0.1>(x)", 'the attribute "alpha" is unknown'),
        ("y = Softmax<axis = 1.0>(x)", "must be an integer"),
        ("y = Concat(x, x)", 'the attribute "axis" is missing'),
        ("y = Add(x, nowhere)", '"nowhere" is not an input'),
        ("y = Add(x, y)", '"y" is not an input'),
        ("y = Add(x, shape)", "different types"),
        ("y = Add(x, three)", "do not broadcast"),
        ("y = Cast<to = 8>(x)", "string is not supported"),
        ("y = Transpose<perm = [0, 0, 1, 2]>(x)", "not a permutation"),
        ("y = InstanceNormalization(x, three, three)", "3 entries for 2 channels"),
        ('y = Einsum<equation = "ij->i">(x)', "does not fit"),
        ('y = ScatterND<reduction = "median">(x, shape, x)', 'the reduction "median" is not supported'),
        ("values, y = Relu(x)", "output 1 is not supported"),
    ],
)
def test_says_what_is_wrong_with_a_node(node, complaint, save_model):
    weights = {"filter": np.ones((4, 2, 3, 3), np.float32), "three": np.ones(3, np.float32)}
    message = refusal(save_model(f"g (float[N,2,8,8] x, int64[1] shape) => (y) {{ [culprit] {node} }}", **weights))
    assert 'node "culprit"' in message
    assert complaint in message


def test_refuses_an_opset_that_does_not_exist(save_model):
    assert "opset -1" in refusal(save_model(ADD_WEIGHT, -1, w=WEIGHT))


def test_takes_from_a_future_opset_only_operators_that_cannot_change(save_model):
    engine = tensorkiln.compile(save_model("g (float[N] x) => (y) { y = Relu(x) }", 1000), device="cpu")
    assert engine.run({"x": [-1, 2]})["y"].tolist() == [0, 2]
    message = refusal(save_model("g (float[N] x) => (y) { r = Relu(x) y = Softmax(r) }", 1000))
    assert "(Softmax): opset 1000 may have changed" in message
    assert "Relu" not in message


@pytest.mark.parametrize(
    ("contents", "complaint"), [("", "empty"), (LFS_POINTER, "git lfs pull"), ("words", "not an ONNX model")]
)
def test_explains_a_file_that_is_no_model(contents, complaint, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text(contents)
    assert complaint in refusal(path)


def test_refuses_a_file_cut_short_anywhere(save_model):
    path = save_model("g (float[N] x) => (float[N] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)

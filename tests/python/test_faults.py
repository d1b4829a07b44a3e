"""Full disks, kills, exits, forks and signals."""

import logging
import os
import resource
import shutil
import signal
import stat
import subprocess

import numpy as np
import onnx.parser
import pytest
from command import PACKAGE, run_command, run_script
from models import DENSE, ENDLESS, LOOKUP, PADDLE, W, dense, rows
from numpy.testing import assert_array_equal

import tensorkiln

WIDE = "wide (float[n, 256] x) => (y) { y = MatMul(x, w) }"
ONES = np.ones((256, 256), np.float32)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_file(save_model, device, tmp_path, is_killed):
    path, model = tmp_path / "engine.kiln", save_model(WIDE, w=ONES)
    tensorkiln.compile(save_model(DENSE, w=W), device).save(path)
    before, files = path.read_bytes(), set(tmp_path.iterdir())

    def limit():
        """A write past the limit kills the process, or else fails."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (ONES.nbytes // 2,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)

    result = run_command("build", model, "-d", device, "--cache-dir", "", "-o", path, check=False, preexec_fn=limit)
    assert result.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert path.read_bytes() == before
    assert is_killed or (f"cannot write {path}" in result.stderr and set(tmp_path.iterdir()) == files)


def test_saving_keeps_links_permissions_and_special_files(build, device, tmp_path):
    engine, target, link, pipe = build(DENSE, {"w": W}), tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    engine.save(link)
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o600)
    os.mkfifo(pipe)
    with subprocess.Popen(["cmp", pipe, target]) as comparison:
        engine.save(pipe)
        assert pipe.is_fifo() or comparison.kill()
    assert comparison.returncode == 0


def test_results_that_cannot_be_printed_fail_the_command():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run([PACKAGE / "bin" / "tensorkiln", "doctor"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, b"No space left" in result.stderr) == (1, True)


def test_a_host_that_runs_out_still_works(build):
    engine = build("outer (float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = Mul(x, t) }")
    with pytest.raises(tensorkiln.OutOfMemoryError, match="out of host memory"):
        engine.run({"x": np.ones((1 << 24, 1), np.float32)})
    assert engine.run({"x": [[1], [1]]})["y"].sum() == 4


def test_a_context_works_after_a_bad_index(build):
    context = build(LOOKUP).context()
    for index in 4, -5, 2**62:
        with pytest.raises(tensorkiln.Error, match="range"):
            context.submit({"ids": [[0, index]], "scale": [[1, 1]]}) and context.wait()
        assert_array_equal(context.submit({"ids": [[0, -4]], "scale": [[1, 2]]})["y"], [[10, 20]])


def test_the_interpreter_exits_while_daemon_threads_work(save_model, device):
    script = """
        import logging, sys, threading, time, numpy as np, tensorkiln
        device, wide, endless = sys.argv[1:]
        engine, loop = tensorkiln.compile(wide, device), tensorkiln.compile(endless, device)
        x = np.ones((512, 256), np.float32)
        context = engine.context()
        kept = context.submit({"x": x})

        class Slow(logging.Handler):
            def handle(self, record):
                while threading.current_thread().name == "logs":
                    time.sleep(0.001)

        logging.basicConfig(level=logging.INFO, handlers=[Slow()])
        jobs = {
            "runs": lambda: engine.run({"x": x}),
            "converts": lambda: engine.run({"x": x.T[:, :256]}),
            "builds": lambda: tensorkiln.compile(wide, device),
            "logs": lambda: tensorkiln.compile(wide, device),
            "loops": lambda: loop.run({"x": [1], "n": 2**62}),
        }
        for name, job in jobs.items():
            threading.Thread(target=lambda job=job: all(iter(job, None)), name=name, daemon=True).start()
        time.sleep(0.2)
    """
    assert run_script(script, device, save_model(WIDE, w=ONES), save_model(ENDLESS)).stderr == ""


FORKING = """
    import os, signal, sys, threading, warnings, numpy as np, tensorkiln
    warnings.simplefilter("ignore")
    device, wide, endless = sys.argv[1:]
    engine, x = tensorkiln.compile(wide, device, threads=2), np.ones((512, 256), np.float32)
    engine.run({"x": x})

    def fork():
        global engine
        if os.fork() == 0:
            signal.alarm(60)
            try:
                for each in engine, tensorkiln.compile(wide, device, threads=2):
                    assert each.run({"x": x[1:]})["y"].min() == 256
                print("works", flush=True)
            except tensorkiln.Error as error:
                print(error, flush=True)
            engine = each = None
            os._exit(0)
        assert os.wait()[1] == 0
        assert engine.run({"x": x})["y"].min() == 256
"""


def test_the_child_of_a_fork_works_on_the_cpu(save_model, device):
    printed = run_script(FORKING + "\n    fork()", device, save_model(WIDE, w=ONES), "").stdout
    assert printed == "works\n" if device == "cpu" else "Start it with spawn" in printed


@pytest.mark.parametrize("is_loaded_first", [True, False])
def test_a_fork_from_another_user_of_openmp(save_model, cpu, is_loaded_first):
    script = f"""
        import ctypes, os, signal, sys, numpy as np
        if {is_loaded_first}:
            import tensorkiln
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        if os.fork() == 0:
            signal.alarm(60)
            import tensorkiln
            engine = tensorkiln.compile(sys.argv[1], "cpu", threads=2)
            print("onednn" in str(engine.steps), engine.run({{"x": np.ones((256, 256), "f")}})["y"].max())
        else:
            assert os.wait()[1] == 0
    """
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "SSE41"}  # Then every product is oneDNN's, on OpenMP's threads.
    assert run_script(script, save_model(WIDE, w=ONES), env=environment).stdout == "True 256.0\n"


def test_a_fork_during_a_call_gives_an_error_and_no_hang(save_model, cpu):
    script = """
    class Cancel(threading.Event):
        def is_set(self):
            running.set()
            return super().is_set()

    running, cancel, loop = threading.Event(), Cancel(), tensorkiln.compile(endless, device)
    threading.excepthook = lambda _: None
    looping = threading.Thread(target=lambda: loop.run({"x": [1], "n": 2**62}, cancel=cancel))
    looping.start()
    running.wait()
    fork()
    cancel.set()
    looping.join()
    fork()
    for job in lambda: tensorkiln.compile(wide, device), lambda: engine.refit(wide), lambda: engine.run({"x": x}):
        threading.Thread(target=lambda job=job: [job() for _ in iter(int, 1)], daemon=True).start()
        for _ in range(5):
            fork()
    """
    refusal, *rest = run_script(
        FORKING + script, cpu, save_model(WIDE, w=ONES), save_model(ENDLESS)
    ).stdout.splitlines()
    assert "forked during a call" in refusal
    assert (rest[0], len(rest)) == ("works", 16)
    assert set(rest) <= {"works", refusal}


def test_a_fork_while_a_predictor_builds_does_not_hang(cpu, tmp_path):
    shutil.copy(PADDLE / "model.pdiparams", tmp_path)
    (tmp_path / "model.json").write_text((PADDLE / "model.json").read_text().replace("[-1,", "[2,"))
    script = """
        import logging, os, signal, sys, threading, numpy as np, tensorkiln.paddle as inference
        predictor, building = inference.create_predictor(inference.Config(sys.argv[1])), threading.Event()
        logging.getLogger("tensorkiln").info = lambda _: (building.set(), threading.Event().wait())
        inputs = [np.ones((5, 3), np.float32)]  # Not the declared shape, so it builds again.
        threading.Thread(target=predictor.clone().run, args=[inputs], daemon=True).start()
        building.wait()
        if os.fork() == 0:
            signal.alarm(60)
            predictor.run(inputs)
        os.wait()
    """
    assert "forked during a call" in run_script(script, tmp_path).stderr


def test_the_exit_of_a_child_leaves_the_parents_files(save_model, cpu):
    script = """
        import os, sys, onnx, tensorkiln.onnx.backend
        prepared = tensorkiln.onnx.backend.prepare(onnx.load(sys.argv[1]))
        if os.fork() != 0:
            os.wait()
            print(prepared.run({"x": [[1]]}).y)  # A new rank, for which the model is read again.
    """
    assert run_script(script, save_model("m (float[] x) => (y) { y = Neg(x) }")).stdout == "[[-1.]]\n"


@pytest.fixture
def press_ctrl_c():
    """Gives a function that has Ctrl-C come after a little more work. Its list gets the function that notices."""
    noticers = []

    def notice(_, frame):
        noticers.append(frame.f_code.co_name)
        raise KeyboardInterrupt

    def press():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        return noticers

    before = signal.signal(signal.SIGVTALRM, notice)
    yield press
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


def test_ctrl_c_stops_a_build(save_model, device, press_ctrl_c, caplog):
    layers = " ".join(f"p{n} = MatMul(x{n}, w) x{n + 1} = Softmax(p{n})" for n in range(3000))
    model = save_model(f"deep (float[n, 256] x0) => (x3000) {{ {layers} }}", w=ONES)
    caplog.set_level(logging.INFO, "tensorkiln")
    noticers = press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        tensorkiln.compile(model, device)
    assert (noticers, "built" in caplog.text) == (["compile"], False)
    assert_array_equal(tensorkiln.compile(save_model(DENSE, w=W), device).run({"x": rows(2)})["y"], dense(rows(2)))


@pytest.mark.parametrize("method", ["verify", "profile"])
def test_ctrl_c_stops_other_calls_that_loop(build, press_ctrl_c, method):
    engine = build(ENDLESS)
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        getattr(engine, method)({"x": [1], "n": 2**62})


def test_an_exit_in_a_callback_reaches_the_caller(build, monkeypatch):
    def leave(*_):
        raise SystemExit

    tensorkiln.register_operator("faults.Leave", infer=lambda x: x, cpu=leave)
    model = '<ir_version: 10, opset_import: ["": 20, "faults": 1]> m (float[n] x) => (y) { y = faults.Leave(x) }'
    engine = build(onnx.parser.parse_model(model))
    with pytest.raises(SystemExit):
        engine.run({"x": [1]})
    monkeypatch.setattr(logging.getLogger("tensorkiln"), "info", leave)
    with pytest.raises(SystemExit):
        build(DENSE, {"w": W})

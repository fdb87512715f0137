"""Tensors, models and other libraries' data, in real kernels, measured from outside."""

import pytest

from tests.fixes.kernels import click, finding, limit_leaving, refusal, returned, settle
from tests.support.kernel import MB, Kernel, wait_until

KERAS = """
import numpy as np, tensorflow as tf, keras
rng = np.random.default_rng(0)
def build(width=8, optimizer="sgd"):
    model = keras.Sequential([keras.Input((500,)), keras.layers.Dense(width), keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    return model
"""
OTHERS = """
import numpy as np, torch, jax, jax.numpy as jnp, polars as pl, pyarrow as pa, scipy.sparse
jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
"""


def serve(tmp_path_factory, code, **options):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"), **options)
    # Frozen, the frameworks' own objects don't slow down each of the many collections.
    kernel.run(f"%memwatch on\n{code}\nimport gc; gc.collect(); gc.freeze()")
    yield kernel
    kernel.close()


def sizes(kernel):
    variables = kernel.snapshot()["variables"]
    in_mb = lambda size: None if size is None else round(size / MB)  # noqa: E731
    return {v["name"]: (in_mb(v["bytes"]), in_mb(v["reclaimable"])) for v in variables if v["bytes"] > 5 * MB}


class TestTensorFlowWithoutItsPool:
    @pytest.fixture(scope="class")
    @staticmethod
    def shared(tmp_path_factory):
        yield from serve(tmp_path_factory, KERAS, env={"TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "true"})

    @pytest.fixture
    def nb(self, shared):
        shared.run(f"%reset -f\n{KERAS}\nx, y = np.ones((32, 500), 'f4'), np.ones(32, 'f4')")
        return shared

    def test_a_healthy_training_notebook(self, nb):
        nb.run("data = rng.random((24_000, 500), 'f4'); labels = np.ones(24_000, 'f4')")
        nb.run("X_train, X_test = data[:12_000].copy(), data[12_000:].copy(); del data")
        nb.run("model = build(); history = model.fit(X_train, labels[:12_000], batch_size=512, verbose=0)")
        assert nb.findings() == []

    def test_a_history_that_holds_its_model(self, nb):
        nb.run("net = build(40_000, 'adam'); history = net.fit(x, y, verbose=0)")
        assert (sizes(nb), nb.findings("pinned")) == ({"net": (242, 0), "history": (242, 0)}, [])
        nb.run("del net")
        click(nb, finding(nb, "pinned", "history"), 240)
        assert len(nb.eval("history.history['loss']")) == 1

    def test_fit_as_the_last_line_of_a_cell(self, nb):
        nb.run("net = build(40_000, 'adam')\nnet.fit(x, y, verbose=0)")
        nb.run("del net")
        click(nb, finding(nb, "hidden"), 240)

    def test_training_gives_the_same_weights_after_the_fix(self, nb):
        nb.run("""
            def train():
                keras.utils.set_random_seed(0)
                net = build()
                net.fit(x, np.ones(len(x)), batch_size=512, shuffle=False, verbose=0, validation_split=0.1)
                return net.get_weights()
            x = rng.standard_normal((30_000, 500))
            before = train()
        """)
        found = finding(nb, "float64", "x")
        assert "Keras casts" in found["message"]
        click(nb, found, 60)
        assert nb.eval("all(map(np.array_equal, before, train()))")

    def test_a_tensor_and_its_reshape(self, nb):
        nb.run("flat = tf.concat([[1 - 2e-8], tf.random.uniform([19_999_999], dtype='float64')], 0)")
        nb.run("grid = tf.reshape(flat, (-1, 10))")
        nb.run("last = float(flat[-1])")
        assert sizes(nb) == {"flat": (160, 0), "grid": (160, 0)}
        click(nb, finding(nb, "float64", "flat", "grid"), 80)
        assert nb.eval("float(grid[-1, -1]) == float(np.float32(last))")
        assert nb.eval("float(flat[0]) == float(grid[0, 0]) == 1 - 2**-24")

    def test_what_a_dataset_cache_leaves_in_malloc(self, nb):
        nb.run("cached = tf.data.Dataset.range(10000).map(lambda i: tf.random.uniform((64, 64, 3))).cache()")
        nb.run("%memwatch free\nfor batch in cached.batch(4): pass")
        nb.run("del cached")
        [fix] = finding(nb, "allocator")["fixes"]
        assert returned(nb, fix["command"]) > 150


class TestOtherLibraries:
    @pytest.fixture(scope="class")
    @staticmethod
    def shared(tmp_path_factory):
        yield from serve(tmp_path_factory, OTHERS + "jnp.ones(9).astype('float32');")

    @pytest.fixture
    def nb(self, shared):
        shared.run(f"%reset -f\n{OTHERS}")
        return shared

    def test_sizes_follow_buffers_across_libraries(self, nb):
        nb.run("""
            lent = np.ones(10**7, "f4"); tensor = torch.from_numpy(lent[5:]); arrow = pa.array(lent[:99])
            net = torch.nn.Linear(2000, 2500); net(torch.ones(2000)).sum().backward()
            optimizer = torch.optim.Adam(net.parameters()); optimizer.step()
            array = jnp.ones(10**7, "float32").block_until_ready()
            table = pa.table({"n": pa.concat_arrays([pa.array(lent)])}); column = table["n"]
            sparse = scipy.sparse.eye(10**6, format="csr", dtype="f4")
        """)
        assert sizes(nb) == {
            "lent": (40, 0),
            "tensor": (40, 0),
            "arrow": (40, 0),
            "net": (40, 0),
            "optimizer": (40, 40),
            "array": (40, 40),
            "table": (40, 0),
            "column": (40, 0),
            "sparse": (12, 12),
        }

    @pytest.mark.parametrize(
        ("code", "values"),
        [
            ("data = torch.from_numpy(source()).clone(); view = data[5::2]", "data.numpy()"),
            ("data = torch.utils.data.TensorDataset(torch.tensor(source()))", "data.tensors[0].numpy()"),
            ("data = torch.tensor(source()).numpy()", "data"),
            ("data = jnp.array(source()).block_until_ready()", "np.asarray(data)"),
            ("data = scipy.sparse.diags(source(), format='csr')", "data.data"),
        ],
    )
    def test_float32(self, nb, code, values):
        nb.run(f"source = lambda: np.random.default_rng(0).random(15_000_000)\n{code}")
        [found] = nb.findings("float64")
        click(nb, found, 60)
        assert nb.eval("1 in source().astype('float32')")  # by chance; it becomes 1's neighbour
        assert nb.eval(f"np.array_equal({values}, source().astype('float32').clip(max=1 - 2**-24))")
        assert nb.eval("'view' not in globals() or view.data_ptr() == data.data_ptr() + 20")

    def test_a_lender_is_never_zeroed(self, nb):
        nb.run("tensor = torch.ones(10**7, dtype=torch.float64); array = tensor.numpy()")
        assert "tensor (torch.Tensor) shares its memory" in refusal(nb, "%memwatch float32 array")
        nb.run("del tensor\n%memwatch free")
        nb.run(f"import os; os.environ['MEM_LIMIT'] = '{limit_leaving(nb, 20 * MB)}'")
        try:
            assert "belongs to another library" in refusal(nb, "%memwatch float32 array")
        finally:
            nb.run("del os.environ['MEM_LIMIT']")
        assert nb.eval("array.sum()") == 10**7

    def test_a_tensor_that_autograd_has_saved_is_left_alone(self, nb):
        nb.run(
            "x = torch.rand(10**7, dtype=torch.float64); loss = (x * torch.ones(1, requires_grad=True)).sum()"
        )
        assert "holds it too" in refusal(nb, "%memwatch float32 x")

    def test_watching_leaves_a_tensor_as_it_was(self, nb):
        nb.run("""
            calls = []
            class Spy(torch.Tensor):
                @classmethod
                def __torch_function__(cls, *args, **kwargs):
                    calls.append(args[0])
                    return super().__torch_function__(*args, **kwargs)
            spy, plain = torch.rand(10**7).as_subclass(Spy), torch.rand(10**7, dtype=torch.float64)
            with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: calls.append("unpack") or t):
                loss = torch.rand(10**7, requires_grad=True).pow(2).sum()
            calls.clear()
        """)
        assert sizes(nb).keys() >= {"spy", "plain"}
        assert nb.eval("[len(calls), plain.untyped_storage().resizable()]") == [0, True]

    @pytest.mark.parametrize(
        "code",
        ["part = torch.arange(10**7)[:3]", "part = pa.concat_arrays([pa.array(np.arange(10**7))])[:3]"],
    )
    def test_a_slice_that_pins_its_parent(self, nb, code):
        nb.run(code)
        click(nb, finding(nb, "pinned", "part"), 80)
        assert nb.eval("part.tolist()") == [0, 1, 2]

    def test_a_loss_that_keeps_its_graph(self, nb):
        nb.run("""
            net = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1))
            x, losses = torch.randn(1024, 64), []
            for i in range(30):
                losses.append(net(x).pow(2).mean())
                losses[-1].backward()
        """)
        assert nb.findings("pinned") == []
        nb.run("total = sum(net(x).pow(2).mean() for i in range(30)); value = total.item()")
        click(nb, finding(nb, "pinned", "total"), 252)
        assert nb.eval("total.item() == value")
        nb.run("kept = [net(x).pow(2).mean() for i in range(30)]")
        click(nb, finding(nb, "pinned", "kept"), 252)

    def test_polars_returns_memory_in_its_own_time(self, nb):
        nb.run(
            "table = pl.select(n=pl.int_range(10**7)).with_columns(m=pl.col('n') * 2)\n"
            "part = table.select('n')"
        )
        assert sizes(nb) == {"table": (160, None), "part": (80, 0)}
        settle(nb)
        before = nb.rss()
        assert "polars returns what it has freed by itself" in nb.run("%memwatch free table part").text
        wait_until(lambda: before - nb.rss() > 140 * MB)


def test_plots(watched):
    watched.run("import matplotlib.pyplot as plt\nplt.plot([0, 1]); plt.show()")
    watched.run("signal = np.linspace(0, 1, 3_000_000)\nplt.plot(signal)")
    watched.run("del signal; plt.close('all')")
    click(watched, finding(watched, "hidden"), 96)
    watched.run("""
        plt.switch_backend("agg")
        for i in range(3):
            plt.figure()
            plt.imshow(np.full((2200, 2200), float(i)))
    """)
    found = finding(watched, "hidden")
    assert (found["fixes"], "pyplot still has open" in found["message"]) == ([], True)
    assert returned(watched, found["remedies"][0]["code"] + "\n%memwatch free") > 110

"""What TensorFlow's own pool keeps is explained, and never promised."""

import pytest

from tests.fixes.kernels import click, finding
from tests_slow.frameworks.test_fixes import KERAS, serve, sizes


class TestTensorFlowsPool:
    @pytest.fixture(scope="class")
    @staticmethod
    def nb(tmp_path_factory):
        yield from serve(tmp_path_factory, KERAS, env={"TF_ENABLE_ONEDNN_OPTS": "1"})

    def test_a_dataset_holds_a_copy_that_nothing_is_promised_for(self, nb):
        nb.run("x = rng.standard_normal((30_000, 500))")
        nb.run("dataset = tf.data.Dataset.from_tensor_slices(x).batch(512)")
        assert sizes(nb) == {"x": (120, 120), "dataset": (120, None)}
        click(nb, finding(nb, "leftover", "x"), 120)
        assert "TensorFlow keeps up to 120 MB" in nb.run("%memwatch free dataset").text

    def test_a_float64_tensor_gets_no_button(self, nb):
        nb.run("tensor = tf.random.uniform([5_000_000], dtype='float64')")
        assert finding(nb, "float64", "tensor")["fixes"] == []

    def test_dead_models_are_collected_and_the_pool_is_explained(self, nb):
        nb.run("""
            import weakref
            seen = []
            def trial():
                net = build(6000, "adam")
                seen.append(weakref.ref(net))
                net.fit(np.ones((32, 500)), np.ones(32), verbose=0)
            trial(); trial()
        """)
        assert "Only a restart returns that" in nb.run("%memwatch free").text
        assert nb.eval("[ref() is None for ref in seen]") == [True, True]

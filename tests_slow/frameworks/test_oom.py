"""More of TensorFlow's memory errors, with every remedy run for real."""

from tests.training.helpers import advice_text, snippet
from tests.training.test_oom import card, shared, tf

__all__ = ["shared", "tf"]


def test_tensorflows_impossible_allocations(tf):
    tf.run("""
        layers = [keras.layers.Resizing(60_000, 60_000), keras.layers.GlobalAveragePooling2D()]
        net = keras.Sequential([keras.Input((8, 8, 1)), *layers])
        net.compile("sgd", "mse", jit_compile=False)
        outer = tf.function(lambda v: v[:, None] * v[None, :], jit_compile=True)
        cap(8 * 10**9)
    """)
    for code, size, hint in [
        ("tf.random.uniform((500_000, 400_000))", "800 GB", "Check the sizes"),
        ("outer(tf.ones(500_000))", "1 TB", "Check the sizes"),
        (
            "keras.Sequential([keras.Input((500_000,)), keras.layers.Dense(400_000)])",
            "800 GB",
            "500,000 inputs and 400,000 units",
        ),
        (
            "net.fit(np.ones((32, 8, 8, 1)), np.ones(32), verbose=0)",
            "461 GB",
            "One sample alone takes 14.4 GB",
        ),
    ]:
        finding = card(tf, code)
        assert finding["message"].startswith(f"Out of RAM: it asked for {size}")
        assert hint in advice_text(finding)
    assert "Resizing" in tf.run(snippet(finding, "net.summary()")).text


def test_activations_get_their_remedies_in_order_and_each_works(tf):
    message = "OOM when allocating tensor with shape[64,2048,2048,2] and type float on /device:GPU:0"
    tf.run(f"net, stop = build(1000, 'adam'), failing({message!r})")
    finding = card(tf, "net.fit(few, few_y, batch_size=64, verbose=0, callbacks=[stop])")
    assert finding["message"].startswith("Out of VRAM on GPU 0: it asked for 2.15 GB")
    assert "with 1 GB of 16 GB free. This kernel holds 15 GB" in finding["message"]
    batch, mixed, accumulate, smaller, mirror = finding["remedies"]

    assert batch["text"] == "Use a batch size of 8 rather than 64. This tensor then takes 268 MB."
    tf.run(batch["code"])
    assert tf.eval("net.history.params['steps']") == 8

    assert "2.01 MB of weights, 2.01 MB of gradients and 4.02 MB of optimizer state" in smaller["text"]

    tf.run(f"{accumulate['code']}\n{batch['code']}")
    assert tf.eval("[net.optimizer.gradient_accumulation_steps, int(net.optimizer.iterations)]") == [8, 1]

    assert mirror["text"].startswith("GPU 1 is idle")
    tf.run("net = build(1000, 'adam')")
    tf.run(mirror["code"].replace("MirroredStrategy()", "MirroredStrategy(['CPU:0', 'CPU:1'])"))
    tf.run(batch["code"])
    assert tf.eval("net.distribute_strategy.num_replicas_in_sync") == 2

    tf.run(f"{mixed['code']}\nnet = build()\n{accumulate['code']}\n{batch['code']}")
    assert tf.eval("net.layers[0].compute_dtype") == "float16"

"""Keras's pools, caches and warm-up are never taken for a leak."""

import pytest

from tests.support.kernel import MB
from tests.training.helpers import raised
from tests_slow.frameworks.test_keras_leaks import shared, tf

__all__ = ["shared", "tf"]


@pytest.mark.parametrize(
    "cell",
    [
        "model.fit(X, y, batch_size=512, epochs=12, verbose=0)",
        "model.fit(X, y, batch_size=512, epochs=6, validation_split=0.2, verbose=0)",
        "model.fit(X.astype('float64'), y, batch_size=512, epochs=6, verbose=0)",
        "model.fit(X.astype('uint8'), y, batch_size=512, epochs=6, verbose=0)",
        "for i in range(8): model.fit(X, y, batch_size=512, verbose=0)",
        "for i in range(8): model.predict(X, batch_size=512, verbose=0)",
        "for i in range(12): model.predict(few, verbose=0); model.fit(few, few_y, verbose=0); model(few)",
        "for i in range(5): build(6000, 'adam').fit(few, few_y, verbose=0); gc.collect()",
        "model.fit(batches(mapped(), y, batch_size=400), epochs=9, steps_per_epoch=11, shuffle=False)",
        "model.fit(images().cache().batch(64), epochs=6, shuffle=False, verbose=0)",
        "for epoch in range(3):\n    for batch in images().shuffle(500).batch(4): pass",
    ],
    ids=lambda cell: cell[:60],
)
def test_healthy_training_is_never_flagged(tf, cell):
    tf.run("""
        from jupyter_memwatch import batches
        X, y = np.ones((40_000, 500), "float32"), np.ones(40_000, "float32")
        def mapped():
            np.save('X.npy', X)
            return np.load('X.npy', mmap_mode='r')
        def images():
            return tf.data.Dataset.range(8000).map(lambda i: (tf.random.uniform((500,)), 1.0))
        store, ever = get_ipython()._memwatch_session.advisor.findings, []
        def ask(*arguments, ask=store._ask):
            claims = ask(*arguments)
            ever.extend(claim.finding.message for _, claim in claims if claim.finding.kind == "growth")
            return claims
        store._ask = ask
    """)
    tf.run(cell + ";")
    tf.run("del store._ask")
    assert tf.eval("ever") == []


def test_a_full_shuffle_buffer(tf):
    """Nothing holds the buffers but the C allocator. Three quick epochs may or may not show as growth."""
    tf.run("""
        samples = []  # without a few survivors in each heap, how much glibc keeps is a matter of chance
        def epoch(dataset):
            for step, image in enumerate(dataset):
                if step % 100 == 0:
                    samples.append(image)
        shuffled = tf.data.Dataset.range(3000).map(lambda i: tf.random.uniform((96, 96, 3))).shuffle(3000)
        %memwatch free
    """)
    before = tf.rss()
    result = tf.run("for i in range(3):\n    epoch(shuffled)")
    kept = tf.rss() - before
    assert all(found["names"] == [] for found in raised(tf, result))
    (finding,) = [found for found in tf.findings("allocator") if found["fixes"]]
    assert finding["_view"]["gain"] > kept / 2 > 100 * MB
    tf.run(finding["fixes"][0]["command"])
    assert before + kept - tf.rss() > 150 * MB  # glibc can't trim the top of another thread's heap

"""A training step's parts, the largest batch, and what each remedy saves."""

import pytest

from tests.training.steps import check_remedies, last_run, parts_total
from tests_slow.gpu.work import BUILD, CAP, LOOP, MODELS, TORCH, build, live, peak_of

# Two batch sizes that are far below the limit, and two that are nearer.
SIZES = {
    "dense": [(64, 256), (4096, 8192)],
    "convolutional": [(2, 4), (16, 32)],
    "attention": [(4, 8), (32, 64)],
}
BISECT = """
def fits(kind, size):
    forget()
    model, shape = globals()[kind]()
    opt = torch.optim.AdamW(model.cuda().parameters())
    loader = loader_of(shape, size, 4 * size)
    try:
        {}
    except torch.OutOfMemoryError:
        return False
    return True
def largest(kind, low):
    high = 2 * low
    while fits(kind, high):
        low, high = high, 2 * high
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(kind, middle) else (low, middle)
    return low
""".format(LOOP.replace("\n", "\n        "))


@pytest.fixture(scope="module")
def kernel(start_shared):
    return start_shared(f"{TORCH}{MODELS}{BISECT}\ncap({CAP})")


@pytest.mark.parametrize(
    ("size", "phase", "line"), [(64, "optimizer", "opt.step()"), (16_384, "backward", "loss.backward()")]
)
def test_the_parts_are_the_true_sizes_and_add_up_to_the_peak(kernel, size, phase, line, figures):
    build(kernel, "dense", size)
    peak, run = peak_of(kernel, LOOP), last_run(kernel)
    parts, weights = run["parts"], kernel.eval("sum(one.nbytes for one in model.parameters())")
    figures[f"parts at {size}"] = parts
    # Each ReLU's output is kept, and the batch. Its backward pass takes one gradient and gives another.
    layer = size * 2048 * 4
    true = {"weights": weights, "gradients": 0, "optimizer": 2 * weights, "activations": 10 * layer}
    true["temporaries"] = 2 * layer
    if phase == "optimizer":
        true |= {"gradients": weights, "activations": layer, "temporaries": weights}
    assert {name: parts[name] for name in true} == pytest.approx(true, rel=0.05, abs=10**6)
    assert parts_total(parts) == pytest.approx(peak, rel=0.01)
    assert parts["_view"]["other"] < 0.12 * peak  # cuBLAS's workspaces
    assert (parts["_view"]["phase"], parts["_view"]["at"]["source"], run["batch_size"]) == (phase, line, size)
    held = parts_total(parts) + sum(parts["_view"][name] for name in ("cache", "fragments", "context"))
    assert held == pytest.approx(kernel.last_cell()["vram"][parts["memory"]]["process"]["end"], rel=0.05)


def test_data_on_the_gpu_is_no_part_of_the_step(kernel):
    build(kernel, "dense", 1)
    loop = LOOP.replace("loader", "zip(data.split(16_384), labels.split(16_384))")
    kernel.run("data, labels = torch.empty(50_000, 2048, device='cuda'), torch.zeros(50_000).long()")
    kernel.run(f"data.zero_()\n{loop}\ndel data")
    run = last_run(kernel)
    assert run["parts"]["_view"]["other"] == pytest.approx(50_000 * 2048 * 4, rel=0.2)
    assert run["parts"]["activations"] == pytest.approx(9 * 16_384 * 2048 * 4, rel=0.05)
    assert run["batch_size"] == 16_384


@pytest.mark.parametrize("kind", SIZES)
def test_the_batch_that_is_offered_runs_and_is_near_the_largest(start, kind, figures):
    offers = []
    for small, large in SIZES[kind]:
        kernel = start(f"{TORCH}{MODELS}{BISECT}\ncap({CAP})")
        build(kernel, kind, large)
        kernel.run(LOOP)
        assert last_run(kernel)["largest_batch"] is None
        kernel.run(
            f"loader = loader_of(shape, {large}, {3 * large + small})\n{LOOP}"
        )  # its last batch is short
        offers.append(last_run(kernel)["largest_batch"])
        assert kernel.eval(f"fits({kind!r}, {offers[-1]})")
        kernel.run("forget()\n%memwatch off")
    found = kernel.eval(f"largest({kind!r}, {min(offers)})")
    figures[f"largest batch, {kind}"] = {"offered": offers, "bisection": found}
    assert min(offers) >= 0.65 * found


@pytest.mark.parametrize(
    ("kind", "size", "expected"),
    [
        ("dense", 64, ["fused", "Adafactor"]),
        ("dense", 24_000, ["batch_size", "autocast", "checkpoint", "Adafactor"]),
        ("convolutional", 48, ["batch_size", "autocast", "checkpoint"]),
        ("attention", 128, ["batch_size", "autocast", "checkpoint"]),
    ],
)
def test_each_remedy_saves_what_it_promised(kernel, kind, size, expected, figures):
    setup = f"{BUILD.format(kind)}\nloader = loader_of(shape, {size}, {4 * size})"
    found = check_remedies(kernel, setup, LOOP, expected, lambda code: peak_of(kernel, code))
    figures[f"remedies, {kind} at {size}"] = found


@pytest.mark.needs("transformers")
def test_each_remedy_on_a_hugging_face_model(kernel, figures):
    setup = """forget()
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(vocab_size=4000, n_embd=384, n_layer=6, n_head=6)).cuda()
opt = torch.optim.AdamW(model.parameters())
loader = DataLoader([{"input_ids": ids, "labels": ids} for ids in torch.zeros(64, 256).long()], 16)"""
    loop = """for x in loader:
    x = {name: tensor.cuda() for name, tensor in x.items()}
    out = model(**x)
    out.loss.backward()
    opt.step()
    opt.zero_grad()"""
    expected = ["batch_size", "autocast", "checkpointing_enable", "Adafactor"]
    figures["remedies, GPT-2"] = check_remedies(
        kernel, setup, loop, expected, lambda code: peak_of(kernel, code)
    )


def test_a_step_that_fails_in_its_backward_pass_gets_a_batch_that_fits(kernel):
    build(kernel, "dense", 42_000)
    assert kernel.run(LOOP, check=False).error == "OutOfMemoryError"
    (card,) = kernel.findings("oom")
    assert "It was in the backward pass of a training step, with a batch of 42,000." in card["message"]
    assert " GB is the framework's own cap" in card["message"]
    assert card["remedies"][0]["code"] == "del loss\n%memwatch free"
    kernel.run(card["remedies"][0]["code"])
    (code,) = [one["code"] for one in card["remedies"] if "batch_size" in (one["code"] or "")]
    kernel.run(code)
    assert live(kernel.last_cell())["peak"] < CAP


def test_a_step_that_fails_in_the_optimizer_is_not_told_to_shrink_its_batch(kernel):
    setup = """%memwatch free
forget()
model = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(13)])
opt = torch.optim.AdamW(model.parameters())
loader = loader_of((4096,), 32, 128)"""
    kernel.run(setup)
    assert kernel.run(LOOP, check=False).error == "OutOfMemoryError"
    (card,) = kernel.findings("oom")
    assert "It was in the optimizer's step" in card["message"]
    assert "a smaller batch won't help" in card["message"]
    assert not [one for one in card["remedies"] if "batch" in one["text"]]
    for word in ("fused", "Adafactor"):
        (code,) = [one["code"] for one in card["remedies"] if word in (one["code"] or "")]
        kernel.run(f"{setup}\n{code}\n{LOOP}")


def test_a_gan_is_described_by_the_higher_of_its_two_steps(kernel):
    kernel.run("""%memwatch free
forget()
maker = nn.Linear(64, 2048).cuda()
judge = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 1)).cuda()
making, judging = torch.optim.Adam(maker.parameters()), torch.optim.Adam(judge.parameters())
real = torch.empty(20_000, 2048, device="cuda")""")
    loop = """for _ in range(3):
    fake = maker(torch.randn(20_000, 64, device="cuda"))
    judging.zero_grad()
    (judge(real).mean() - judge(fake.detach()).mean()).backward()
    judging.step()
    making.zero_grad()
    judge(fake).mean().backward()
    making.step()"""
    peak, parts = peak_of(kernel, loop), last_run(kernel)["parts"]
    kernel.run("del maker, judge, making, judging, real, fake")
    assert parts_total(parts) == pytest.approx(peak, rel=0.01)
    assert "judge(real)" in parts["_view"]["at"]["source"]


def test_a_frozen_model_in_front_sets_the_peak_in_the_forward_pass(kernel):
    kernel.run("""forget()
model = nn.Sequential(nn.Linear(512, 16_384), nn.ReLU(), nn.Linear(16_384, 512)).cuda().requires_grad_(False)
block = nn.Linear(512, 10).cuda()
opt, loader = torch.optim.Adam(block.parameters()), loader_of((512,), 8000, 24_000)""")
    peak = peak_of(
        kernel, LOOP.replace("model(x)", "block(out)").replace("    loss =", "    out = model(x)\n    loss =")
    )
    parts = last_run(kernel)["parts"]
    assert (parts["_view"]["phase"], parts["_view"]["at"]["source"]) == ("forward", "out = model(x)")
    assert [parts["weights"], parts_total(parts)] == pytest.approx([8 * 512 * 16_384, peak], rel=0.01)


def test_a_batch_on_the_second_axis_and_a_step_in_three_statements(kernel):
    kernel.run("forget()\nmodel = nn.Linear(512, 512).cuda()\nopt = torch.optim.SGD(model.parameters())")
    kernel.run(
        "loader = loader_of((35, 512), 256, 600)\n"
        + LOOP.replace("model(x)", "model(x.transpose(0, 1)).sum(0)")
    )
    assert (last_run(kernel)["batch_size"], last_run(kernel)["largest_batch"] > 256) == (256, True)
    kernel.run(
        "x = torch.empty(100_000, 512, device='cuda')\nloss = model(x).sum()\nloss.backward()\nopt.step()"
    )
    assert last_run(kernel)["parts"]["_view"]["other"] < 100_000 * 512

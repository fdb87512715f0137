"""Checks a fix against the kernel's resident size, read from outside."""

from pathlib import Path

from tests.support.kernel import MB, MiB


def finding(kernel, kind, *names):
    """The only one of this kind about these names."""
    found = [one for one in kernel.findings(kind) if set(names) <= set(one["names"])]
    assert len(found) == 1, kernel.findings()
    return found[0]


def settle(kernel):
    """Returns garbage and allocator caches, which come on top of a promise, and touches nothing else."""
    kernel.eval("__import__('jupyter_memwatch.fixes', fromlist=['_']).settle()")


def click(kernel, found, megabytes):
    """Its first fix must promise about this much, and give back what it promises."""
    fix = found["fixes"][0]
    assert is_close(fix["bytes"], megabytes * MB), fix
    settle(kernel)
    before = kernel.rss()
    outcome = kernel.click(fix)
    assert outcome["ok"], outcome
    assert is_close(before - kernel.rss(), fix["bytes"]), outcome
    return outcome


def returned(kernel, code):
    """The MB that a cell gives back."""
    before = kernel.rss()
    kernel.run(code)
    return (before - kernel.rss()) / MB


def limit_leaving(kernel, headroom):
    """A MEM_LIMIT. Pages of files don't count against it, since the system can take them back."""
    memory = kernel.process.memory_info()
    return memory.rss - getattr(memory, "shared", 0) + headroom


def peak_of(kernel, code):
    """How far above its starting size the kernel went, by Linux's own high-water mark."""
    Path(f"/proc/{kernel.pid}/clear_refs").write_text("5")
    before = kernel.rss()
    text = kernel.run(code).text
    peak = 1024 * int(Path(f"/proc/{kernel.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return peak - before, before - kernel.rss(), text


def refusal(kernel, line):
    result = kernel.run(line, check=False)
    assert result.error == "UsageError", result.text
    return result.stderr


def is_close(actual, promised):
    return abs(actual - promised) <= max(promised / 10, 16 * MiB)

"""What a view can ask of the kernel.

A request arrives as the user expression of a silent execute request. That queues behind every
submitted cell, where a comm handler can run in the middle of one.
"""

from __future__ import annotations

import json
from functools import partial
from typing import Any, cast

from IPython.core.getipython import get_ipython
from IPython.display import JSON

from jupyter_memwatch.codec import from_plain, to_plain
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.kernel.background import Channel
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.messages import VERSION, Outcome, Plan, Request
from jupyter_memwatch.model import NearLimit

COMM_TARGET = "jupyter_memwatch"


def answer(request_json: str) -> JSON:
    """Never raises: an error in a user expression would replace the traceback that %debug needs."""
    shell = get_ipython()
    assert shell is not None
    session = Session.of(shell)
    try:
        outcome = session.faults.shield(_answer, session, request_json)
    except KeyboardInterrupt:
        outcome = Outcome("Interrupted.", ok=False)
    return JSON(to_plain(outcome or Outcome(session.faults.problems()[-1], ok=False)))


def _answer(session: Session, request_json: str) -> Outcome:
    plain = json.loads(request_json)
    if (theirs := plain.get("version", "an earlier one")) != VERSION:
        versions = f"The kernel has jupyter-memwatch {VERSION}, and Jupyter has {theirs}."
        return Outcome(f"{versions} Install the same version in both, and restart them.", ok=False)
    try:
        return _perform(session, from_plain(Request, plain))
    except Refusal as refusal:
        return Outcome(str(refusal), ok=False)


def _perform(session: Session, request: Request) -> Outcome:
    match request.op:
        case "attach" | "start":
            _serve_sidebar(session)
            if request.op == "attach" and session.declined:
                raise Refusal("Watching was turned off with %memwatch off.")
            session.start()
            session.rescan(may_wait=False)
        case "fix" | "free" | "float32":
            return _permanent(session, request, session.apply(request))
        case "why":
            return session.run(request.op, request.target)
        case "unmask":
            return Outcome("", unmasked=session.unmasked(request.target.split()))
        case "near_limit":
            outcome = session.near_limit.choose(from_plain(cast("Any", NearLimit), request.target))
            session.publish()
            return outcome
        case "overflow":
            size, _, folder = request.target.partition("\n")
            return session.near_limit.overflow(size, folder or None, for_whole_run=True)
        case "dismiss":
            session.dismiss(request.target)
        case "sources":
            session.expect(request.cells)
        case "plan":
            return Outcome("", plan=_plan(session, request))
        case "rescan" if request.target != "unfinished" or session.advisor.is_cut_short:
            session.rescan()
    return Outcome("")


def _plan(session: Session, request: Request) -> Plan:
    return session.advisor.planner.plan(session.history(), request.cells)


def _permanent(session: Session, request: Request, outcome: Outcome) -> Outcome:
    """The fix has been made, so a fault here must not hide its result."""
    from jupyter_memwatch.plan.permanent import made_permanent

    plan = partial(_plan, session, request)
    return session.faults.shield(made_permanent, outcome, request.cells, plan) or outcome


def _serve_sidebar(session: Session) -> None:
    """Offer the journal over a comm, for a sidebar whose server can't read it."""

    def opened(comm: Any, _message: object) -> None:
        channel = Channel(session.recorder.read, comm.send)
        comm.on_msg(lambda _: session.faults.shield(channel.greet))
        comm.on_close(lambda _: session.channels.discard(channel))
        session.channels.add(channel)
        session.faults.shield(channel.greet)

    shell: Any = session.shell
    shell.extension_manager.load_extension("jupyter_memwatch")
    shell.kernel.comm_manager.register_target(COMM_TARGET, opened)

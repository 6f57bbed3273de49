import ast
import doctest
import re

import muster
import numpy as np
import pytest


def documented():
    for name in muster.__all__:
        item = getattr(muster, name)
        members = vars(item).items() if isinstance(item, type) else ()
        for label, each in [(name, item), *((f"{name}.{n}", m) for n, m in members)]:
            if not label.endswith("__") and ">>>" in (each.__doc__ or ""):
                yield pytest.param(each.__doc__, id=label)


def evaluate(source, names):
    *steps, last = ast.parse(source).body
    if not isinstance(last, ast.Expr):
        steps, last = [*steps, last], ast.parse("None").body[0]
    exec(compile(ast.Module(steps, []), "example", "exec"), names)
    return eval(compile(ast.Expression(last.value), "example", "eval"), names)


def test_there_are_examples():
    assert len(list(documented())) >= 30


@pytest.mark.parametrize("text", list(documented()))
def test_example(ranks, text):
    def run(worker):
        world = worker.world
        names = dict(
            muster=muster,
            np=np,
            worker=worker,
            world=world,
            store=worker.store,
            rank=world.rank,
            comm=muster.Communicator(world),
        )
        world.barrier()
        for example in doctest.DocTestParser().get_examples(text):
            wanted = re.findall(rf"^(.*)  # Rank {world.rank}$", example.want, re.M)
            assert [repr(evaluate(example.source, names))] == (wanted or ["None"])

    ranks(run)

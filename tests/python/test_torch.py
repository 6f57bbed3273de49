import itertools
import os
import signal
import socket
import sys

import muster
import pytest
from conftest import EXAMPLES

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["muster", "torch", "grpc"]))
)
def test_imports_in_any_order(daemon, python, order):
    python(f"""
        import {", ".join(order)}, google.protobuf.descriptor_pb2, ssl
        with muster.join(job="j", size=1) as worker:
            muster.Communicator(worker.world, "gloo").all_reduce(torch.ones(2))
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        torch.distributed.destroy_process_group()
        grpc.server(None).add_insecure_port("127.0.0.1:0")
    """).finish()


def test_tensors_change_in_place(ranks):
    def run(worker):
        comm = muster.Communicator(worker.world)
        tensors = [
            torch.ones(3, dtype=torch.bfloat16),
            torch.nn.Parameter(torch.ones(2, 2)),
            torch.tensor(1),
        ]
        for tensor in tensors:
            comm.all_reduce(tensor)
        comm.close()
        return [tensor.sum().item() for tensor in tensors]

    assert ranks(run) == [[6, 8, 2]] * 2


def test_forked_data_loaders_are_harmless(daemon, python):
    python("""
        import muster, torch
        worker = muster.join(job="j", size=1)
        comm = muster.Communicator(worker.world)
        for _ in range(3):
            for batch in torch.utils.data.DataLoader(range(8), num_workers=4):
                comm.all_reduce(batch)
                worker.world.barrier()
    """).finish()


def test_a_url_assigns_ranks_and_can_be_used_twice(daemon, python):
    code = f"""
        import gc, torch, torch.distributed as dist
        for _ in range(2):
            dist.init_process_group("gloo", init_method="muster://{daemon}/j?size=3")
            gc.collect()
            total = torch.tensor([dist.get_rank()])
            dist.all_reduce(total, group=dist.new_group())
            print("rank", dist.get_rank(), "sum", total.item())
            dist.destroy_process_group()
    """
    outputs = [child.finish() for child in [python(code) for _ in range(3)]]
    assert sum(f"rank {r} sum 3" in text for r in range(3) for text in outputs) == 3
    assert all(text.count("sum 3") == 2 for text in outputs)


def test_a_url_with_a_mistake_is_refused():
    with pytest.raises(muster.InvalidArgument, match="sise=3"):
        torch.distributed.init_process_group("gloo", "muster://127.0.0.1:1/j?sise=3")


def test_ddp_ends_with_the_same_weights_after_a_kill(start):
    run = [
        "muster",
        "run",
        "-n",
        4,
        "--on-failure=replace",
        "--max-restarts=1",
        EXAMPLES / "ddp.py",
    ]
    plain = start(*run).wait_for("done in generation 1")
    job = start(*run, "--kill-rank=0")
    assert job.wait_for("done in generation 2").split()[-1] == plain.split()[-1]
    job.finish()


def test_survivors_leave_a_collective_that_waits_for_a_silent_rank(daemon, python):
    code = """
        import muster.torch, os, signal, sys, torch, torch.distributed as dist
        worker = muster.join(job="j", size=3, min_size=2, rank=int(sys.argv[1]))
        muster.torch.init_process_group(worker, "gloo")
        kept = dist.new_group()
        worker.world.barrier()
        if dist.get_rank() == 2:
            os.kill(os.getpid(), signal.SIGSTOP)
        try:
            dist.all_reduce(torch.ones(1), group=kept)
        except RuntimeError as error:
            muster.torch.reform(worker, error)
        total = torch.ones(1)
        dist.all_reduce(total)
        print("sum", total.item())
        dist.destroy_process_group()
    """
    for child in [python(code, rank) for rank in range(3)][:2]:
        assert "sum 2.0" in child.finish()


def test_torchrun_re_forms_as_hosts_go_and_come(start, tmp_path):
    with socket.create_server(("127.77.0.8", 0)) as probe:
        endpoint = f"--rdzv-endpoint=127.77.0.8:{probe.getsockname()[1]}"
    (tmp_path / "work.py").write_text("""
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
print("up with", dist.get_world_size(), "as", os.getpid())
stop = torch.zeros(1)
while not stop:
    stop += os.path.exists("stop")
    dist.all_reduce(stop)
    time.sleep(0.05)
dist.destroy_process_group()
""")
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--rdzv-backend=muster",
        endpoint,
        "--nnodes=1:2",
        "--max-restarts=3",
        "--rdzv-conf=last_call_timeout=0",
        "work.py",
    ]
    first = start(*command)
    first.wait_for("up with 1")
    second = start(*command)
    first.wait_for("up with 2")
    worker = int(second.wait_for("up with 2").split()[-1])
    second.kill()
    os.kill(worker, signal.SIGKILL)
    first.wait_for("up with 1")
    third = start(*command)
    third.wait_for("up with 2")
    (tmp_path / "stop").touch()
    first.finish()
    third.finish()

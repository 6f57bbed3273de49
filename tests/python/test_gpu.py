"""Real NCCL from Python, with all ranks on one GPU."""

import sys
import textwrap

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

PRELUDE = """
import os, signal, sys
os.environ.update(
    NCCL_HOSTID=str(os.getpid()), NCCL_SOCKET_IFNAME="lo", NCCL_RAS_ENABLE="0"
)
import muster, muster.torch, torch, torch.distributed as dist
"""


@pytest.fixture
def launch(start):
    def launch(size, code, *flags):
        program = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        return start("muster", "run", "-n", size, *flags, "--no-python", *program)

    return launch


@pytest.fixture
def three(daemon, python):
    """Starts three ranks on a daemon, each with its `worker`."""
    join = "worker = muster.join(job='j', size=3, min_size=2, rank=int(sys.argv[1]))"
    return lambda code: [
        python(PRELUDE + join + textwrap.dedent(code), rank) for rank in range(3)
    ]


def test_an_operation_follows_the_work_on_the_current_stream(launch):
    code = """
        comm = muster.Communicator(muster.join().world, "nccl", device=0)
        with torch.cuda.stream(torch.cuda.Stream()):
            # The first round loads kernels and connects, which waits for the GPU.
            for _ in range(2):
                tensor = torch.zeros(1000, device="cuda")
                torch.cuda._sleep(10**9)
                comm.all_reduce_async(tensor.add_(1))
                assert tensor.sum().item() == 2000
        comm.close()
    """
    launch(2, code).finish()


def test_work_can_be_ordered_onto_another_stream(launch):
    code = """
        comm = muster.Communicator(muster.join().world, "nccl", device=0)
        first, second = torch.cuda.Stream(), torch.cuda.Stream()
        for _ in range(2):
            with torch.cuda.stream(first):
                tensor = torch.ones(1000, device="cuda")
                torch.cuda._sleep(10**9)
                work = comm.all_reduce_async(tensor)
            work.order_before(second.cuda_stream)
            with torch.cuda.stream(second):
                assert tensor.sum().item() == 2000
        comm.close()
    """
    launch(2, code).finish()


def test_cupy_arrays_and_objects(launch):
    pytest.importorskip("cupy")
    code = """
        import cupy
        comm = muster.Communicator(muster.join().world, "nccl", device=0)
        with cupy.cuda.Stream(non_blocking=True):
            gathered = cupy.zeros(2)
            comm.all_gather(cupy.full(1, comm.rank + 1.0), gathered)
            assert gathered.tolist() == [1, 2]
        assert comm.all_gather_object({"a": comm.rank}) == [{"a": 0}, {"a": 1}]
        comm.close()
    """
    launch(2, code).finish()


def test_a_host_tensor_is_refused_on_all_ranks(launch):
    code = """
        import pytest
        world = muster.join().world
        comm = muster.Communicator(world, "nccl", device=0)
        world.barrier()
        with pytest.raises(muster.InvalidArgument, match="rank 1"):
            comm.all_reduce(torch.ones(1, device="cpu" if comm.rank else "cuda"))
        world.barrier()
    """
    launch(2, code).finish()


@pytest.mark.parametrize("method", ["env://", "muster://"])
def test_stock_pytorch_starts_nccl(launch, method):
    code = f"""
        dist.init_process_group("nccl", init_method="{method}")
        total = torch.ones(1, device="cuda")
        dist.all_reduce(total)
        dist.all_reduce(total, group=dist.new_group())
        assert total.item() == 9
        dist.destroy_process_group()
    """
    launch(3, code).finish()


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("warm", [False, True])
def test_a_communicator_is_rebuilt_after_a_fault(three, fault, warm):
    ranks = three(f"""
        import pytest
        comm = muster.Communicator(worker.world, "nccl", device=0)
        if {warm}:
            comm.all_reduce(torch.ones(1, device="cuda"))
        worker.world.barrier()
        if comm.rank == 2:
            os.kill(os.getpid(), signal.{fault})
        with pytest.raises(muster.MemberLost, match="rank 2"):
            comm.all_reduce(torch.ones(1, device="cuda"))
        comm = muster.Communicator(worker.rejoin(), "nccl", device=0)
        total = torch.ones(1, device="cuda")
        comm.all_reduce(total)
        print("sum", total.item())
        comm.close()
    """)
    for rank in ranks[:2]:
        assert "sum 2.0" in rank.finish()


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("warm", [False, True])
def test_pytorch_re_forms_after_a_fault(three, fault, warm):
    ranks = three(f"""
        muster.torch.init_process_group(worker, "nccl")
        total = torch.ones(1, device="cuda")
        if {warm}:
            dist.all_reduce(total)
            assert total.item() == 3
        worker.world.barrier()
        if dist.get_rank() == 2:
            os.kill(os.getpid(), signal.{fault})
        try:
            dist.all_reduce(total)
            print("the collective gave", total.item())
            worker.step(1)
        except RuntimeError as error:
            print("caught", repr(error))
            muster.torch.reform(worker, error)
        total = torch.ones(1, device="cuda")
        dist.all_reduce(total)
        print("sum", total.item())
        dist.destroy_process_group()
    """)
    for rank in ranks[:2]:
        assert "sum 2.0" in rank.finish()


def test_ddp_ends_with_the_same_weights_after_a_kill(launch):
    code = """
        from torch.nn.parallel import DistributedDataParallel
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 1).cuda()
        worker = muster.join()

        def train():
            world, place = worker.world, worker.placement
            wrapped = DistributedDataParallel(model)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range((place.committed_step or 0) + 1, 21):
                if (step, world.rank, world.generation) == (10, {victim}, 1):
                    os.kill(os.getpid(), signal.SIGKILL)
                data = torch.Generator().manual_seed(step * world.size + world.rank)
                inputs = torch.randn(32, 8, generator=data).cuda()
                optimizer.zero_grad()
                (wrapped(inputs) - inputs.sum(1, True)).square().mean().backward()
                torch.cuda.synchronize()
                worker.step(step)
                optimizer.step()
            print("done in", world.generation, f"{{model.weight.sum().item():.5f}}")

        muster.torch.init_process_group(worker, "nccl")
        while True:
            try:
                train()
                break
            except RuntimeError as error:
                muster.torch.reform(worker, error)
        dist.destroy_process_group()
    """
    flags = ["--on-failure=replace", "--max-restarts=1"]
    plain = launch(3, code.format(victim=None), *flags)
    weights = plain.wait_for("done in 1").split()[-1]
    plain.finish()
    job = launch(3, code.format(victim=2), *flags)
    assert job.wait_for("done in 2").split()[-1] == weights
    job.finish()

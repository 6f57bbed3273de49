"""Gives the same random calls to the launcher's store and to PyTorch's own."""

import datetime
import os
import random
import sys

import torch.distributed as dist

MOMENT = datetime.timedelta(milliseconds=30)
TEXTS = ["a", "b", "c", "a/b", "", "é"]
COUNTERS = ["m", "n"]
QUEUES = ["q", "a"]


def choose(dice):
    """Returns a method and its arguments."""
    key = dice.choice(TEXTS)
    keys = dice.sample(TEXTS + COUNTERS + QUEUES, dice.randrange(3))
    value = dice.choice([b"", b"x", b"y", b"\0\xff", bytes(100_000)])
    counter = dice.choice(COUNTERS)
    queue = dice.choice(QUEUES)
    return dice.choice(
        [
            ("set", key, value),
            ("append", key, value),
            ("multi_set", [key, dice.choice(TEXTS)], [value, b"x"]),
            ("compare_set", key, dice.choice(["", "x", "y"]), dice.choice(["", "x"])),
            ("get", dice.choice([key, counter])),
            ("multi_get", keys),
            ("add", counter, dice.randrange(-3, 4)),
            ("check", keys),
            ("wait", keys, MOMENT),
            ("delete_key", dice.choice([key, counter, queue])),
            ("num_keys",),
            ("list_keys",),
            ("queue_push", queue, value),
            ("queue_pop", queue, False),
            ("queue_len", queue),
            ("barrier", counter, dice.randrange(1, 4), MOMENT),
        ]
    )


def would_wait(reference, method, arguments):
    """Whether the call can end only by its timeout, which must then be short."""
    if method == "barrier":
        key, size, _ = arguments
        return (int(reference.get(key)) if reference.check([key]) else 0) + 1 < size
    if method in ("get", "multi_get", "wait"):
        keys = [arguments[0]] if method == "get" else arguments[0]
        return not reference.check(keys)
    return False


def call(store, method, arguments, waits):
    timeout = MOMENT if waits else datetime.timedelta(seconds=60)
    store.set_timeout(timeout)
    arguments = [timeout if each is MOMENT else each for each in arguments]
    try:
        result = getattr(store, method)(*arguments)
    except RuntimeError as error:
        return type(error)
    return sorted(result) if method == "list_keys" else result


def main(seed, count):
    dice = random.Random(seed)
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    # The server's own client has counted itself, as none of ours has.
    for key in server.list_keys():
        server.delete_key(key)
    theirs = dist.TCPStore("127.0.0.1", server.port, wait_for_workers=False)
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    ours = dist.TCPStore(*address, wait_for_workers=False)
    used = set()
    for number in range(count):
        method, *arguments = choose(dice)
        if not hasattr(ours, method):
            continue
        waits = would_wait(theirs, method, arguments)
        answers = [call(store, method, arguments, waits) for store in (ours, theirs)]
        assert answers[0] == answers[1], repr((number, method, arguments, answers))[
            :999
        ]
        used.add(method)
    print(f"the answers match for {len(used)} methods")


main(int(sys.argv[1]), int(sys.argv[2]))

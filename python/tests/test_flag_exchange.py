"""The byte that replicas exchange after each step. The replicas are threads here."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import or_

import pytest
import torch

from troupe._distributed.flags import FlagExchange

HOST = "127.0.0.1"


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def connected(threads, count):
    store = torch.distributed.HashStore()
    return list(threads.map(lambda rank: FlagExchange(store, HOST, rank, count), range(count)))


@pytest.mark.parametrize("count", [2, 3, 8])
def test_every_rank_hears_the_flags_of_all_in_each_round(threads, count):
    dice = random.Random(count)
    rounds = [[dice.getrandbits(8) & dice.getrandbits(8) for _ in range(count)] for _ in range(200)]
    ranks = connected(threads, count)
    heard = threads.map(lambda rank: [ranks[rank].union(flags[rank]) for flags in rounds], range(count))
    assert list(heard) == [[reduce(or_, flags) for flags in rounds]] * count


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("gone", [0, 1])
def test_a_rank_does_not_wait_for_one_that_has_gone(threads, gone):
    ranks = connected(threads, 2)
    del ranks[gone]
    with pytest.raises(ConnectionError):
        ranks[0].union(1)


@pytest.mark.parametrize("said", [b"", b"GET / HTTP/1.0\r\n\r\n"])
def test_a_stray_connection_takes_no_ranks_place(threads, said):
    store = torch.distributed.HashStore()
    leader = threads.submit(FlagExchange, store, HOST, 0, 2)
    with socket.create_connection((HOST, int(store.get("flags").split()[0]))) as stray:
        stray.sendall(said)
    other = FlagExchange(store, HOST, 1, 2)
    assert list(threads.map(FlagExchange.union, [leader.result(), other], [1, 4])) == [5, 5]

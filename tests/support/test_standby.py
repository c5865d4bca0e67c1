import pytest

from receivers.support.standby import Replication, Stale, lag_between

# Its last commit is an hour old, and it heard from its primary 20 s ago.
IDLE = Replication(
    False, True, received=5, replayed=5, last_commit=0, now=3600, silence=20, timeout=60
)


@pytest.mark.parametrize(
    ("first", "last", "lag"),
    [
        ({}, {}, 0),
        ({}, {"silence": None}, 0),
        ({"last_commit": None}, {"last_commit": None}, 0),  # It has just been started.
        ({"received": 9}, {"received": 9, "replayed": 9, "last_commit": 3599}, 1),
        ({"received": 9, "last_commit": 3570}, {"last_commit": 3570}, 30),
    ],
)
def test_a_standby_within_the_limit(first, last, lag):
    assert lag_between(IDLE._replace(**first), IDLE._replace(**last), 60) == lag


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        ({"is_receiving": False}, {}, "not receiving"),
        ({"received": 9}, {}, "3,600 s behind"),
        ({}, {"last_commit": 1, "silence": None}, "3,599 s behind"),  # Old commits still arrive.
        ({"received": 9, "last_commit": None}, {"last_commit": None}, "not yet replayed"),
        ({}, {"silence": 61}, "received nothing"),
        ({}, {"silence": 61, "timeout": 3600}, "received nothing"),
        ({}, {"silence": None, "timeout": 3600}, "pg_monitor"),
    ],
)
def test_a_standby_that_may_be_further_behind(first, last, words):
    with pytest.raises(Stale, match=words):
        lag_between(IDLE._replace(**first), IDLE._replace(**last), 60)

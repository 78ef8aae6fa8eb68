import random
from collections import Counter
from datetime import UTC, datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from covey import cron

NEW_YORK = "America/New_York"


def local(text, zone=NEW_YORK):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def between(expression, zone, start, end):
    return list(takewhile(lambda at: at < end, cron.instants(expression, zone, start - 0.5)))


@pytest.mark.parametrize(
    ("expression", "usual", "spring", "autumn"),
    [
        ("30 1 * * *", 1, 1, 1),
        ("30 2 * * *", 1, 1, 1),
        ("00 30 1 * * *", 1, 1, 1),
        ("0,30 30 2 * * *", 2, 2, 2),
        ("0 * * * *", 24, 23, 25),
        ("@hourly", 24, 23, 25),
        ("*/20 0 * * * *", 72, 69, 75),
    ],
)
def test_new_york_across_both_changes_of_the_clocks(expression, usual, spring, autumn):
    instants = between(expression, NEW_YORK, local("2027-01-01"), local("2028-01-01"))
    days = Counter(f"{datetime.fromtimestamp(at, ZoneInfo(NEW_YORK)):%m-%d}" for at in instants)
    assert (days.pop("03-14"), days.pop("11-07"), Counter(days.values())) == (spring, autumn, {usual: 363})


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        (NEW_YORK, "2027-03-14"),
        (NEW_YORK, "2027-11-07"),
        ("Australia/Lord_Howe", "2027-04-04"),
        ("Australia/Lord_Howe", "2027-10-03"),
        ("America/Santiago", "2027-04-04"),
        ("America/Santiago", "2027-09-05"),
    ],
)
def test_the_instants_are_the_same_from_any_start_and_in_both_directions(zone, change):
    chance, midnight = random.Random(5), local(change, zone)
    for expression in ["30 1 * * *", "15,45 2 * * *", "0 0 * * *", "45 23 * * *", "*/20 * * * *", "7,37 30 0-3 * * *"]:
        whole = between(expression, zone, midnight - 5 * 86_400, midnight + 5 * 86_400)
        near = [at for at in whole if abs(at - midnight) < 5 * 3600]
        for start in [*near, *(midnight + chance.uniform(-3, 5) * 3600 for _ in range(60))]:
            ahead, behind = (
                list(islice(cron.instants(expression, zone, start, backwards=b), 3)) for b in (False, True)
            )
            where = (expression, datetime.fromtimestamp(start, UTC))
            assert ahead == [at for at in whole if at > start][:3], where
            assert behind == [at for at in whole[::-1] if at < start][:3], where

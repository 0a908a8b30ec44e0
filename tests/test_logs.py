"""Logs as loggers and spreadsheets save them."""

from pathlib import Path

import pytest

from gym_lyapunov import InputError, logs
from gym_lyapunov.logs import Log


def read(text, column="speed", **keywords):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [each.tolist() for each in Log("log.csv").signal(column, **keywords)]


@pytest.mark.parametrize(
    "text",
    [
        "time,speed\n0,1.5\n30,-2\n90,1e3\n",
        "\ufefftime,speed\r\n0,1.5\r\n30,-2\r\n90,1e3\r\n,\r\n\r\n",
        "time;speed\n0;1,5\n30;-2,0\n90;1000",
        '"time","speed"\n"0","1,5"\n"30","-2"\n"90","1000"',
        "time\tspeed\n0\t1.5\n30\t\N{MINUS SIGN}2\n90\t1000",
        "  time   speed\n   0  1.5\n  30  -2\n  90  1000",
        "Mast 3, north\nInterval, 30\n\nTime (min), Speed (m/s),\n0, 1.5,\n0.5, -2,\n1.5, 1000,",
        "# exported\ntime,speed\nms,m/s\n0,1.5\n# restart\n30000,-2\n90000,1000",
        "index,speed,time_s\n1,1.5,0\n2,,10\n3,-2,30\n4,NaN,60\n5,1000,90",
        "clock,speed\n23:59:00,1.5\n23:59:30,-2\n00:00:30,1000",
        "timestamp,speed\n2026-03-01 12:00:00,1.5\n2026-03-01 12:00:30,-2\n2026-03-01 12:01:30,1000",
        "time,air (\N{DEGREE SIGN}C),speed\n0,3,1.5\n30,3,-2\n90,3,1000".encode("cp1252"),
        "sample,Zeit (min),speed\n1,0,1.5\n2,0.5,-2\n3,1.5,1000",
        "Time in minutes,speed\n0,1.5\n0.5,-2\n1.5,1000",
        "time (mm:ss),speed\n00:00,1.5\n00:30,-2\n01:30,1000",
        "time (min),speed (m/s)\n(min),(m/s)\n0,1.5\n0.5,-2\n1.5,1000",
        "date,time,speed\n2026-03-01,23:59:00,1.5\n2026-03-01,23:59:30,-2\n2026-03-02,00:00:30,1000",
        "time,speed\n03/14/2026 11:59:00 PM,1.5\n03/14/2026 11:59:30 PM,-2\n03/15/2026 12:00:30 AM,1000",
        "time;speed\n01.02.2026 12:00:00;1,5\n01.02.2026 12:00:30;-2\n01.02.2026 12:01:30;1000",
        "time,speed\n12:01:30,1000\n12:01:00,Bad\n12:00:30,-2\n12:00:00,1.5",
        "time,gust,speed\n,m/s,m/s\n0,1,1.5\n30,1,-2\n90,1,1000",
    ],
    ids=range(21),
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(text):
    assert read(text) == [[0, 30, 90], [1.5, -2, 1000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,sped,gust\n0,1,2\n1,2,3", "unknown column 'speed'.*sped"),
        ("time,speed\n0,1\n2,2\n1,3", "the times in time go backwards at line 4"),
        ("time,speed\n0,1\n1,2\n2,calm", "line 4: 'calm' in the column speed is no finite number"),
        ("time,speed\n0,1,5\n1,2,5", "line 2 has more values than the header has names"),
        ("time,speed,speed\n0,1,2\n1,2,3", "several columns are called speed"),
        ("0,1\n1,2", "unknown column 'speed'. Choose from: 1, 2"),
        ("speed\n1\n2", "no rows with a time and a value"),
        ("time,speed\n01/02/2026 12:00,1\n02/02/2026 12:01,2", "is no time such as"),
        ("time (days),speed\n0,1\n1,2", "have the unit days"),
        ("time,speed\n0,1".encode("utf-16"), "Save it as CSV UTF-8"),
        ("inside,speed\n20,1\n21,2", "none of inside, speed is called time"),
        ('time,speed\n0,1\n"1,200",2', "line 3: '1,200' .* may have a decimal comma, or one between thousands"),
        ("timestamp,speed\n1700000000000,1\n1700000001000,2", "cannot be seconds"),
        ("time,speed\n45730.5,1\n45730.500035,2", "may be a spreadsheet's date"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=f"log.csv: .*{message}"):
        read(text)


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(InputError, match="the limit is 500,000 rows"):
        read("time,speed\n" + "0,1\n" * (logs.MAX_ROWS + 1000))

"""DBOS for Python: one workflow of steps in a line, called directly and not through a queue."""

import json
import os
import statistics
import sys
import time

import psycopg
from dbos import DBOS

URL = os.environ["DATABASE_URL"].replace("postgres://", "postgresql://")
WARM_UP_STEPS = 100
REPEATS = 5
COUNTS = """select (select count(*) from dbos.operation_outputs),
    (select count(*) from dbos.workflow_status where status = 'SUCCESS')"""

# With no Conductor key, DBOS talks to PostgreSQL alone.
DBOS(config={"name": "bench", "system_database_url": URL, "enable_otlp": False, "log_level": "ERROR"})


@DBOS.step()
def step(count: int) -> int:
    return count + 1


@DBOS.workflow()
def flow(steps: int) -> int:
    count = 0
    for _ in range(steps):
        count = step(count)
    return count


def seconds_for(steps: int) -> float:
    began = time.perf_counter()
    assert flow(steps) == steps
    return time.perf_counter() - began


def main(steps: int) -> None:
    DBOS.launch()
    seconds_for(WARM_UP_STEPS)
    seconds = statistics.median(seconds_for(steps) for _ in range(REPEATS))
    with psycopg.connect(URL) as database:
        assert database.execute(COUNTS).fetchone() == (WARM_UP_STEPS + REPEATS * steps, 1 + REPEATS)
    print("\nRESULT", json.dumps({"ms a step": seconds * 1000 / steps}), flush=True)
    # DBOS's own threads would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[2]))

"""Airflow's API server, scheduler (LocalExecutor) and DAG processor, with tasks that run `true`."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil
import psycopg

T = TypeVar("T")
URL = os.environ["DATABASE_URL"]
SERVICES = [["api-server"], ["scheduler", "--skip-serve-logs"], ["dag-processor"]]
TUNING = {
    "core__parallelism": 8,
    "scheduler__scheduler_idle_sleep_time": 0.05,
    "dag_processor__min_file_process_interval": 3600,
}


class Airflow:
    """The three services, started in the current folder."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self.sizes = sizes
        self.api = configure(sizes)
        subprocess.run(["airflow", "db", "migrate"], check=True)
        self.services = [subprocess.Popen(["airflow", *args]) for args in SERVICES]
        self.database = psycopg.connect(URL, autocommit=True)
        self.http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.token: str = self.until(lambda: json.load(self.http.open(f"{self.api}/auth/token")))["access_token"]

    def run(self, dag: str) -> float:
        """Gives the seconds from queueing to success, by Airflow's own timestamps."""
        self.row("select 1 from serialized_dag where dag_id = %s", dag)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        address = f"{self.api}/api/v2/dags/{dag}/dagRuns"
        self.http.open(urllib.request.Request(address, b'{"logical_date": null}', headers))
        state, took = self.row(
            "select state, end_date - queued_at from dag_run where dag_id = %s and end_date is not null", dag
        )
        (succeeded,) = self.row("select count(*) from task_instance where dag_id = %s and state = 'success'", dag)
        assert (state, succeeded) == ("success", self.sizes[dag]), (state, succeeded)
        return float(took.total_seconds())

    def row(self, query: str, dag: str) -> tuple[Any, ...]:
        """Waits until the query gives a row."""
        return self.until(lambda: self.database.execute(query, [dag]).fetchone())

    def until(self, probe: Callable[[], T | None]) -> T:
        while all(service.poll() is None for service in self.services):
            # The API server may not be listening yet.
            with contextlib.suppress(OSError):
                if answer := probe():
                    return answer
            time.sleep(0.2)
        sys.exit("an Airflow service has exited")


def configure(sizes: dict[str, int]) -> str:
    """Sets the environment that the services inherit, and gives the API's address."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    api = f"http://127.0.0.1:{port}"
    settings = TUNING | {
        "database__sql_alchemy_conn": "postgresql+psycopg2://" + URL.split("://", 1)[1],
        "api__host": "127.0.0.1",
        "api__port": port,
        "api__base_url": api,
        "api_auth__jwt_secret": secrets.token_hex(64),
        "core__execution_api_server_url": f"{api}/execution/",
        "core__simple_auth_manager_all_admins": True,
        "core__hostname_callable": "socket.gethostname",
        "core__load_examples": False,
        "core__dags_are_paused_at_creation": False,
        "core__executor": "LocalExecutor",
        "logging__logging_level": "WARNING",
    }
    os.environ.update(
        {f"AIRFLOW__{name.upper()}": str(value) for name, value in settings.items()},
        AIRFLOW_HOME=str(Path.cwd()),
        DAG_SIZES=json.dumps(sizes),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )
    Path("dags").mkdir()
    shutil.copy(Path(__file__).with_name("airflow_dags.py"), "dags")
    return api


def main(tasks: int) -> None:
    sizes = {"warmup": 8, "chain": tasks, "fanout": tasks * 5 // 2}
    airflow = Airflow(sizes)
    airflow.run("warmup")
    time.sleep(3)
    processes = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
    memory = [process.memory_full_info() for process in processes]
    figures = {
        "MB, PSS": sum(each.pss for each in memory) / 1e6,
        "MB, RSS": sum(each.rss for each in memory) / 1e6,
        "ms a task, chain": airflow.run("chain") * 1000 / sizes["chain"],
        "tasks/s, fan-out": sizes["fanout"] / airflow.run("fanout"),
    }
    print("\nRESULT", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[2]))
